//! The transforms that filter, route and set a field by an expression: Ferrule's own, and Debezium's on a script.

use std::collections::BTreeMap;

use fancy_regex::Regex;
use ferrule_model::config::{Config, Importance, Key, KeyType, Problem};
use ferrule_model::{Alterations, DataError, Error, Field, Schema, Type, Value};

use super::edit::{Edit, Editor, OnNull};
use super::path::{FieldPath, defaults_key, syntax_key};
use super::record::{EditableRecord, Member, Members, RecordContext, Side};
use super::route::{regex_failed, regexes};
use super::structs;
use super::transform::{BuildResult, Predicate, Selector, Transform, per_record};
use crate::expressions::script::{self, Language};
use crate::expressions::{Expression, Subject};

const EXPRESSION: &str = "expression";
const CONDITION: &str = "condition";
const TOPIC_EXPRESSION: &str = "topic.expression";
const LANGUAGE: &str = "language";
const TOPICS: &str = "topic.regex";
const ON_TOMBSTONE: &str = "null.handling.mode";
const FIELD_TYPE: &str = "field.type";
const FIELD_TYPES: [Type; 6] = [Type::String, Type::Boolean, Type::Int32, Type::Int64, Type::Float64, Type::Bytes];

fn required(name: &str, about: &str) -> Key {
    Key::new(name, KeyType::String, about).required().non_empty()
}

fn topics_key() -> Key {
    Key::new(TOPICS, KeyType::String, "If set, only topics whose whole name matches are looked at.")
}

fn scope_keys() -> [Key; 2] {
    let about = "Whether a tombstone is kept as it is, dropped, or given to the expression.";
    let choices = ["keep", "drop", "evaluate"];
    [topics_key(), Key::new(ON_TOMBSTONE, KeyType::String, about).default("keep").one_of_ignoring_case(&choices)]
}

/// Which records an expression is asked about.
struct Scope {
    topics: Option<Regex>,
    on_tombstone: Handling,
}

#[derive(Clone, Copy)]
enum Handling {
    Keep,
    Drop,
    Evaluate,
}

impl Scope {
    fn new(config: &Config) -> Result<Self, Error> {
        let topics =
            config.text(TOPICS).filter(|regex| !regex.is_empty()).map(|_| regexes(TOPICS, config)).transpose()?;
        let on_tombstone = match config.text(ON_TOMBSTONE).unwrap_or_default().to_ascii_lowercase().as_str() {
            "drop" => Handling::Drop,
            "evaluate" => Handling::Evaluate,
            _ => Handling::Keep,
        };
        Ok(Self { topics: topics.map(|(_, whole)| whole), on_tombstone })
    }

    #[inline]
    fn handling(&self, subject: &Subject<'_>) -> Result<Handling, DataError> {
        match &self.topics {
            Some(topics) if !topics.is_match(subject.topic).map_err(regex_failed)? => Ok(Handling::Keep),
            _ if subject.value.is_null() => Ok(self.on_tombstone),
            _ => Ok(Handling::Evaluate),
        }
    }
}

pub fn compile(
    key: &str,
    config: &Config,
    to_cel: impl Fn(&str) -> Result<String, String>,
) -> Result<Expression, Error> {
    let text: String = config.get(key)?;
    to_cel(&text)
        .and_then(|cel| Expression::compile(&cel))
        .map_err(|reason| Problem::invalid(key, &text, reason).into())
}

fn own_expression(config: &Config) -> Result<Expression, Error> {
    compile(EXPRESSION, config, |text| Ok(text.into()))
}

fn script(key: &str, config: &Config) -> Result<Expression, Error> {
    let name: String = config.get(LANGUAGE)?;
    let language = match name.to_ascii_lowercase().trim_start_matches("jsr223.") {
        "groovy" => Language::Groovy,
        "graal.js" | "javascript" | "js" | "nashorn" => Language::JavaScript,
        _ => return Err(Problem::invalid(LANGUAGE, &name, "Use jsr223.groovy or jsr223.graal.js").into()),
    };
    compile(key, config, |text| {
        script::to_cel(text, language).map_err(|place| {
            format!(
                "{place}. A script may have fields, literals, comparisons, &&, ||, ! and ?:. For more, write it in CEL \
                 with ferrule.transforms.ExpressionFilter or ExpressionRouter"
            )
        })
    })
}

fn language_key() -> Key {
    required(LANGUAGE, "jsr223.groovy or jsr223.graal.js. The script is translated, and no engine runs it.")
}

pub fn filter_keys() -> Vec<Key> {
    [required(EXPRESSION, "A record is kept if this CEL expression is true.")].into_iter().chain(scope_keys()).collect()
}

pub fn script_filter_keys() -> Vec<Key> {
    [language_key(), required(CONDITION, "A record is kept if this is true.")].into_iter().chain(scope_keys()).collect()
}

pub fn build_filter(config: &Config, _: Side) -> BuildResult {
    Ok(Box::new(Filter { condition: own_expression(config)?, scope: Scope::new(config)? }))
}

pub fn build_script_filter(config: &Config, _: Side) -> BuildResult {
    Ok(Box::new(Filter { condition: script(CONDITION, config)?, scope: Scope::new(config)? }))
}

struct Filter {
    condition: Expression,
    scope: Scope,
}

impl Selector for Filter {
    fn keeps(&self, subject: &Subject<'_>) -> Result<bool, DataError> {
        match self.scope.handling(subject)? {
            Handling::Keep => Ok(true),
            Handling::Drop => Ok(false),
            Handling::Evaluate => Ok(self.condition.holds(subject)?),
        }
    }
}

impl Transform for Filter {
    fn apply(&mut self, record: &mut EditableRecord<'_>) -> Result<(), DataError> {
        record.is_dropped = !record.inspect(|subject| self.keeps(subject))?;
        Ok(())
    }

    fn as_selector(&self) -> Option<&dyn Selector> {
        Some(self)
    }
}

pub fn predicate_keys() -> Vec<Key> {
    let about = "Whether a tombstone does not match, or is given to the expression.";
    vec![
        required(EXPRESSION, "A record matches if this CEL expression is true.").importance(Importance::Medium),
        topics_key(),
        Key::new(ON_TOMBSTONE, KeyType::String, about).default("skip").one_of_ignoring_case(&["skip", "evaluate"]),
    ]
}

pub fn build_predicate(config: &Config) -> Result<Predicate, Error> {
    let condition = own_expression(config)?;
    let scope = Scope::new(config)?;
    let holds = move |subject: &Subject<'_>| {
        Ok(matches!(scope.handling(subject)?, Handling::Evaluate) && condition.holds(subject)?)
    };
    Ok(Box::new(move |record| record.inspect(&holds)))
}

pub fn router_keys() -> Vec<Key> {
    let topic = required(EXPRESSION, "A CEL expression for the new topic. With null, the topic stays.");
    [topic].into_iter().chain(scope_keys()).collect()
}

pub fn script_router_keys() -> Vec<Key> {
    let topic = required(TOPIC_EXPRESSION, "Gives the new topic. With null, the topic stays.");
    [language_key(), topic].into_iter().chain(scope_keys()).collect()
}

pub fn build_router(config: &Config, _: Side) -> BuildResult {
    router(own_expression(config)?, Scope::new(config)?)
}

pub fn build_script_router(config: &Config, _: Side) -> BuildResult {
    router(script(TOPIC_EXPRESSION, config)?, Scope::new(config)?)
}

/// Returns `None` if the expression is not asked about the record, which this may drop.
fn evaluate(
    expression: &Expression,
    scope: &Scope,
    record: &mut EditableRecord<'_>,
) -> Result<Option<Value>, DataError> {
    let (handling, value) = record.inspect(|subject| match scope.handling(subject)? {
        Handling::Evaluate => Ok((Handling::Evaluate, Some(expression.evaluate(subject)?))),
        other => Ok((other, None)),
    })?;
    record.is_dropped = matches!(handling, Handling::Drop);
    Ok(value)
}

fn router(topic: Expression, scope: Scope) -> BuildResult {
    per_record(move |record| {
        match evaluate(&topic, &scope, record)? {
            None | Some(Value::Null) => {}
            Some(Value::String(topic)) => record.context.topic = topic.into(),
            Some(_) => return Err(DataError::new("the expression must give the name of a topic, or null")),
        }
        Ok(())
    })
}

pub fn field_keys() -> Vec<Key> {
    let types = FIELD_TYPES.map(|ty| ty.name());
    vec![
        required("field", "The field to add or replace, such as total or after.total."),
        required(EXPRESSION, "A CEL expression for the field's value."),
        Key::new(FIELD_TYPE, KeyType::String, "The field's type, in a struct. It is optional.")
            .default("string")
            .one_of(&types),
        topics_key(),
        defaults_key(),
        syntax_key().default("V2"),
    ]
}

pub fn build_field(config: &Config, side: Side) -> BuildResult {
    let expression = own_expression(config)?;
    // A tombstone has a key to set a field in.
    let on_tombstone = if side == Side::Key { Handling::Evaluate } else { Handling::Keep };
    let scope = Scope { on_tombstone, ..Scope::new(config)? };
    let FieldPath { parents, name } = FieldPath::new(&config.get::<String>("field")?, config)?;
    let ty = FIELD_TYPES.into_iter().find(|ty| config.text(FIELD_TYPE) == Some(ty.name())).unwrap_or(Type::String);
    let edit = SetField { field: Field::new(name, Schema::new(ty).optional()), value: Value::Null };
    let mut editor = Editor::new(side, OnNull::Pass, config, BTreeMap::from([(parents, edit)]))?;
    per_record(move |record| {
        let Some(value) = evaluate(&expression, &scope, record)? else { return Ok(()) };
        for edit in editor.edits_mut() {
            edit.value = value.clone();
        }
        editor.apply(record)
    })
}

struct SetField {
    field: Field,
    /// The value for the record at hand.
    value: Value,
}

impl SetField {
    fn typed_value(&self) -> Result<Value, DataError> {
        let ty = self.field.schema().ty();
        match (ty, &self.value) {
            (Type::Int32, Value::Int64(number)) if let Ok(number) = i32::try_from(*number) => Ok(number.into()),
            (Type::Float64, Value::Int64(number)) if *number as f64 as i128 == i128::from(*number) => {
                Ok((*number as f64).into())
            }
            (_, Value::Null)
            | (Type::String, Value::String(_))
            | (Type::Boolean, Value::Boolean(_))
            | (Type::Int64, Value::Int64(_))
            | (Type::Float64, Value::Float64(_))
            | (Type::Bytes, Value::Bytes(_)) => Ok(self.value.clone()),
            _ => Err(DataError::new(format!(
                "the expression's value is no {}. Set {FIELD_TYPE}, or convert it as in string(...)",
                ty.name()
            ))),
        }
    }
}

impl Edit for SetField {
    const SUPPORTS_MAP_REWRITE: bool = false;

    fn edit_schema(&self, old: &Schema, _: Alterations) -> Result<Schema, DataError> {
        let mut fields = old.fields().to_vec();
        match structs::field_index(old, self.field.name()) {
            Ok(position) => fields[position] = self.field.clone(),
            Err(_) => fields.push(self.field.clone()),
        }
        structs::with_fields(old, fields)
    }

    fn edit_struct(&self, old: &Schema, values: &mut Vec<Value>, _: &mut RecordContext<'_>) -> Result<(), DataError> {
        match structs::field_index(old, self.field.name()) {
            Ok(position) => values[position] = self.typed_value()?,
            Err(_) => values.push(self.typed_value()?),
        }
        Ok(())
    }

    fn edit_map(&self, members: &mut Members<'_>, _: &mut RecordContext<'_>) -> Result<(), DataError> {
        match members.get(self.field.name()) {
            Some(existing) => *existing = self.value.clone().into(),
            None => members.0.push(Member::new(self.field.name().to_owned().into(), self.value.clone().into())),
        }
        Ok(())
    }
}
