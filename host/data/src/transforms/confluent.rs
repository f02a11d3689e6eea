//! Confluent's `Filter`, `Drop`, `ExtractTopic` and `TombstoneHandler`.

use std::time::{Duration, Instant};

use ferrule_model::config::{Config, Key, KeyType};
use ferrule_model::{DataError, Error, Value};

use super::content::compile;
use super::record::{Content, EditableRecord, Side};
use super::transform::{BuildResult, Selector, Transform, per_record};
use crate::expressions::json_path::{condition_to_cel, field_to_cel};
use crate::expressions::{EvaluationError, Expression, Subject};
use crate::values::SchemaAndValue;

const CONDITION: &str = "filter.condition";
const ON_MISSING: &str = "missing.or.null.behavior";
const SKIPS_MISSING: &str = "skip.missing.or.null";
const WARN_EVERY: Duration = Duration::from_secs(60);

/// The first choice is the default.
fn choice(name: &str, choices: &[&str], about: &str) -> Key {
    Key::new(name, KeyType::String, about).default(choices[0]).one_of_ignoring_case(choices)
}

fn chosen(key: &str, config: &Config) -> String {
    config.text(key).unwrap_or_default().to_ascii_lowercase()
}

fn root_of(side: Side) -> &'static str {
    if side == Side::Key { "key" } else { "value" }
}

pub fn filter_keys() -> Vec<Key> {
    vec![
        Key::new(CONDITION, KeyType::String, "A JSONPath such as $[?(@.country == 'NO')].").required().non_empty(),
        Key::new("filter.type", KeyType::String, "Whether a record that matches is kept or dropped.")
            .required()
            .one_of_ignoring_case(&["include", "exclude"]),
        choice(ON_MISSING, &["fail", "include", "exclude"], "What becomes of a record that is null or lacks a field."),
    ]
}

pub fn build_filter(config: &Config, side: Side) -> BuildResult {
    Ok(Box::new(Filter {
        condition: compile(CONDITION, config, |path| condition_to_cel(path, root_of(side)))?,
        keeps_matches: chosen("filter.type", config) == "include",
        keeps_missing: Some(chosen(ON_MISSING, config))
            .filter(|choice| choice != "fail")
            .map(|choice| choice == "include"),
    }))
}

struct Filter {
    condition: Expression,
    keeps_matches: bool,
    /// With `None`, such a record is bad.
    keeps_missing: Option<bool>,
}

impl Selector for Filter {
    fn keeps(&self, subject: &Subject<'_>) -> Result<bool, DataError> {
        match self.condition.holds(subject) {
            Ok(is_match) => Ok(is_match == self.keeps_matches),
            Err(EvaluationError::Missing(_)) => self.keeps_missing.ok_or_else(|| {
                DataError::new(format!("the record is null, or lacks a field of {CONDITION}. Set {ON_MISSING}"))
            }),
            Err(other) => Err(other.into()),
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

pub fn drop_keys() -> Vec<Key> {
    let choices = ["nullify", "retain", "validate", "force_optional"];
    vec![choice("schema.behavior", &choices, "What becomes of the schema of what is now null.")]
}

pub fn build_drop(config: &Config, side: Side) -> BuildResult {
    let behavior = chosen("schema.behavior", config);
    let mut optional_schemas = super::structs::DerivedSchemas::default();
    per_record(move |record| {
        let content = &mut record.contents[side];
        let schema = match (behavior.as_str(), content.schema()) {
            ("nullify", _) | (_, None) => None,
            ("validate", Some(schema)) if !schema.is_optional() => {
                return Err(DataError::new("the schema is not optional. Set schema.behavior=force_optional"));
            }
            ("force_optional", Some(schema)) => {
                Some(optional_schemas.get(schema, || Ok(ferrule_model::Schema::clone(schema).optional().into()))?)
            }
            (_, Some(schema)) => Some(schema.clone()),
        };
        *content = Content::Unpacked(SchemaAndValue { schema, value: Value::Null });
        Ok(())
    })
}

pub fn extract_topic_keys() -> Vec<Key> {
    vec![
        Key::new("field", KeyType::String, "The field or header that names the topic. By default it is the whole."),
        choice("field.format", &["PLAIN", "JSON_PATH"], "Whether the field is a name, or a JSONPath such as $.a.b."),
        Key::new(SKIPS_MISSING, KeyType::Boolean, "Whether a record with no name keeps its topic.").default(false),
    ]
}

pub fn build_extract_topic(config: &Config, side: Side) -> BuildResult {
    extract_topic(config, root_of(side))
}

pub fn build_extract_topic_from_header(config: &Config, _: Side) -> BuildResult {
    if config.text("field").is_none_or(str::is_empty) {
        return Err(Error::bad_config("Set field to the name of the header"));
    }
    extract_topic(config, "headers")
}

fn extract_topic(config: &Config, root: &str) -> BuildResult {
    let topic = match config.text("field").filter(|field| !field.is_empty()) {
        None => Expression::compile(root).map_err(Error::bad_config)?,
        Some(_) if chosen("field.format", config) == "json_path" => {
            compile("field", config, |path| field_to_cel(path, root))?
        }
        Some(_) => compile("field", config, |name| Ok(format!("{root}[{}]", serde_json::Value::from(name))))?,
    };
    let skips_missing: bool = config.get(SKIPS_MISSING)?;
    per_record(move |record| {
        let found = record.inspect(|subject| match topic.evaluate(subject) {
            Err(EvaluationError::Missing(_)) => Ok(Value::Null),
            other => Ok(other?),
        })?;
        record.context.topic = match found {
            Value::Null if skips_missing => return Ok(()),
            Value::Null => {
                return Err(DataError::new(format!("the topic's name is missing or null. Set {SKIPS_MISSING}=true")));
            }
            Value::String(name) => name.into(),
            // A header that holds digits is read as a number.
            Value::Int64(number) => number.to_string().into(),
            _ => return Err(DataError::new("the topic's name must be text")),
        };
        Ok(())
    })
}

pub fn tombstone_keys() -> Vec<Key> {
    vec![choice(
        "behavior",
        &["warn", "ignore", "fail"],
        "A tombstone is dropped with a warning or none, or is a bad record.",
    )]
}

pub fn build_tombstone_handler(config: &Config, _: Side) -> BuildResult {
    let behavior = chosen("behavior", config);
    let mut last_warning: Option<Instant> = None;
    per_record(move |record| {
        record.is_dropped = record.contents[Side::Value].is_null();
        match behavior.as_str() {
            "fail" if record.is_dropped => {
                return Err(DataError::new("the record is a tombstone, and behavior is fail"));
            }
            "warn" if record.is_dropped && last_warning.is_none_or(|at| at.elapsed() > WARN_EVERY) => {
                last_warning = Some(Instant::now());
                tracing::warn!("TombstoneHandler drops a tombstone of {}", record.context.topic);
            }
            _ => {}
        }
        Ok(())
    })
}
