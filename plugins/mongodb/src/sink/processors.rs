//! The post-processors, which change a record's documents before they are written.

use fancy_regex::Regex;
use ferrule_lib_bson::{Bson, Document, Item, parse_value};
use ferrule_lib_common::settings::{ConfigExt, only_built_in, simple_name};
use ferrule_sdk::model::Replacement;
use ferrule_sdk::prelude::*;

use super::documents::Documents;
use super::ids::{IdStrategy, Origin, Part};
use super::projection::Projection;
use super::settings::unknown_class;

const CHAIN: &str = "post.processor.chain";

pub struct Rename {
    /// This must match the whole of a field's path, which starts with `key.` or `value.`.
    path: Regex,
    pattern: Regex,
    replacement: Replacement,
}

pub enum Processor {
    AddId { overwrites: bool },
    AddPlace,
    RemoveNulls,
    Project(Part, Projection),
    Rename(Vec<Rename>),
    ConvertTime(String),
}

pub fn read(config: &Config) -> Result<Vec<Processor>, Problem> {
    let add_id = || Processor::AddId { overwrites: config.is_on("document.id.strategy.overwrite.existing") };
    let processor = |class: &String| {
        let name = simple_name(class);
        let project = |part: Part| {
            let list = config.given(&format!("{}.projection.list", part.name())).unwrap_or_default();
            Projection::new(name, list).map(|projection| Processor::Project(part, projection))
        };
        let known = match name {
            "DocumentIdAdder" => Some(add_id()),
            "KafkaMetaAdder" => Some(Processor::AddPlace),
            "NullFieldValueRemover" => Some(Processor::RemoveNulls),
            "RenameByMapping" => Some(Processor::Rename(renames(config, "field.renamer.mapping")?)),
            "RenameByRegExp" => Some(Processor::Rename(renames(config, "field.renamer.regexp")?)),
            _ if name.ends_with("KeyProjector") => project(Part::Key),
            _ if name.ends_with("ValueProjector") => project(Part::Value),
            _ => None,
        };
        known.ok_or_else(|| unknown_class(CHAIN, class))
    };
    let mut chain = config.list(CHAIN).iter().map(processor).collect::<Result<Vec<_>, _>>()?;
    if !chain.iter().any(|processor| matches!(processor, Processor::AddId { .. })) {
        chain.insert(0, add_id());
    }
    if let Some(field) =
        config.given("timeseries.timefield").filter(|_| config.is_on("timeseries.timefield.auto.convert"))
    {
        only_built_in(
            config,
            "timeseries.timefield.auto.convert.date.format",
            &[],
            "Parse the field with TimestampConverter",
        )?;
        chain.push(Processor::ConvertTime(field.into()));
    }
    Ok(chain)
}

fn renames(config: &Config, key: &str) -> Result<Vec<Rename>, Problem> {
    let rename = |item: &Bson| {
        let item = item.as_document().ok_or("Each item must be an object")?;
        let member = |name| item.text(name).ok_or_else(|| format!("Each item must have {name}"));
        let (path, pattern, replacement) = match key.ends_with("mapping") {
            true => (
                fancy_regex::escape(member("oldName")?),
                "(?s)^.*$",
                member("newName")?.replace('\\', r"\\").replace('$', r"\$"),
            ),
            false => (member("regexp")?.into(), member("pattern")?, member("replace")?.into()),
        };
        let compile = |regex: &str| Regex::new(regex).map_err(|error| format!("Not a regular expression: {error}"));
        let pattern = compile(pattern)?;
        let replacement = Replacement::new(&replacement, &Vec::from_iter(pattern.capture_names()))?;
        Ok(Rename { path: compile(&format!("^(?:{path})$"))?, pattern, replacement })
    };
    let list = config.given(key).unwrap_or("[]");
    let renames: Result<_, String> = match parse_value(list) {
        Ok(Bson::Array(items)) => items.iter().map(rename).collect(),
        _ => Err("Write a JSON array".into()),
    };
    renames.map_err(|reason| Problem::invalid(key, list, reason))
}

impl Processor {
    pub fn apply(&self, documents: &mut Documents, ids: &IdStrategy, origin: Origin<'_>) -> Result<()> {
        if let Self::AddId { overwrites } = self
            && documents.value.as_ref().is_some_and(|value| *overwrites || !value.contains_key("_id"))
        {
            let id = ids.id(documents, origin)?;
            documents.value.get_or_insert_default().insert("_id".into(), id);
        }
        let key = documents.key.as_mut().ok().and_then(Option::as_mut);
        for (part, document) in [(Part::Key, key), (Part::Value, documents.value.as_mut())] {
            let Some(document) = document else { continue };
            match (self, part) {
                (Self::Project(own, projection), _) if *own == part => projection.apply(document),
                (Self::Rename(renames), _) => rename_fields(renames, part.name(), document)?,
                (Self::RemoveNulls, Part::Value) => remove_nulls(document)?,
                (Self::AddPlace, Part::Value) => {
                    document.insert("topic-partition-offset".into(), origin.place().as_str().into());
                    document.extend(origin.record.timestamp().map(|millis| ("CREATE_TIME".into(), millis.into())));
                }
                (Self::ConvertTime(field), Part::Value) => document.get_mut(field).into_iter().for_each(convert_time),
                _ => {}
            }
        }
        Ok(())
    }
}

fn remove_nulls(document: &mut Document) -> Result<()> {
    document.retain(|_, value| *value != Bson::NULL);
    document.values_mut().try_for_each(|value| value.for_each_document(&mut remove_nulls))
}

/// A value that is no time stays as it is, for the server to refuse.
fn convert_time(value: &mut Bson) {
    let converted = match value.item() {
        Some(Item::Double(millis)) => Some(Bson::date_time(millis as i64)),
        Some(item) if let Some(text) = item.text() => parse_value(&json!({ "$date": text }).to_string()).ok(),
        other => other.and_then(Item::integer).map(Bson::date_time),
    };
    if let Some(converted) = converted {
        *value = converted;
    }
}

fn rename_fields(renames: &[Rename], path: &str, document: &mut Document) -> Result<()> {
    let mut renamed = Vec::new();
    for (name, mut value) in std::mem::take(document) {
        let new_name = new_name(renames, &format!("{path}.{name}"), &name).map_err(Error::bad_record)?;
        if let Bson::Document(nested) = &mut value {
            rename_fields(renames, &format!("{path}.{new_name}"), nested)?;
        }
        if new_name == name { drop(document.insert(name, value)) } else { renamed.push((new_name, value)) }
    }
    for (name, value) in renamed {
        if document.insert(name.clone(), value).is_some() {
            return Err(Error::bad_record(format!(
                "two fields would be named {path}.{name}. Rename or drop the other too"
            )));
        }
    }
    Ok(())
}

fn new_name(renames: &[Rename], path: &str, name: &str) -> Result<String, Box<fancy_regex::Error>> {
    let mut name = name.to_owned();
    for rename in renames {
        if rename.path.is_match(path)? {
            let replace = |groups: &fancy_regex::Captures<'_>| {
                let mut replaced = String::new();
                rename.replacement.expand(|group| groups.get(group).map(|found| found.as_str()), &mut replaced);
                replaced
            };
            name = rename.pattern.try_replacen(&name, 0, replace)?.into_owned();
        }
    }
    Ok(name)
}
