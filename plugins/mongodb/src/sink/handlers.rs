//! Applies Debezium's change events.

use ferrule_lib_bson::{Bson, Document, Item, parse_document, parse_value};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::values::Members;
use ferrule_lib_events::Placeholder;
use ferrule_sdk::prelude::*;

use super::documents::Documents;
use super::ids::Origin;
use super::settings::class;
use super::writes::{Write, by_id};

const KEY: &str = "change.data.capture.handler";

pub enum Handler {
    Documents,
    Rows(Placeholder),
}

impl Handler {
    pub fn read(config: &Config) -> Result<Option<Self>, Problem> {
        let Some(name) = config.given(KEY) else { return Ok(None) };
        match class(config, KEY) {
            "MongoDbHandler" | "ChangeStreamHandler" if name.contains(".debezium.") => Ok(Some(Self::Documents)),
            "RdbmsHandler" | "MysqlHandler" | "PostgresHandler" if name.contains(".debezium.") => {
                Ok(Some(Self::Rows(Placeholder::new(config)?)))
            }
            _ => Err(Problem::invalid(KEY, name, "Only the handlers for Debezium's events are built in")),
        }
    }

    pub fn writes(&self, mut documents: Documents, origin: Origin<'_>) -> Result<Vec<Write>> {
        // A tombstone follows a delete that has been applied, and a change of schema concerns no document.
        let is_event = |value: &Document| !value.is_empty() && (value.contains_key("op") || !value.contains_key("ddl"));
        let Some(event) = documents.value.take().filter(is_event) else { return Ok(Vec::new()) };
        let op = match event.text("op") {
            Some(op @ ("c" | "r" | "u" | "d")) => op,
            Some("t") => {
                return Err(Error::bad_record(
                    "a truncate cannot be applied. To leave it out, set skipped.operations=t in the source",
                ));
            }
            _ => return Err(Error::bad_record(format!("the value is not a change event, which {KEY} expects"))),
        };
        let key = documents.key()?.cloned().unwrap_or_default();
        match self {
            Self::Documents => document_writes(op, &key, &event),
            Self::Rows(placeholder) => Ok(vec![row_write(op, key, &event, placeholder, origin)?]),
        }
    }
}

fn document_writes(op: &str, key: &Document, event: &Document) -> Result<Vec<Write>> {
    let id = by_id(parse_value(key.text("id").ok_or_else(|| Error::bad_record("the event's key has no id"))?)?);
    if op == "d" {
        return Ok(vec![Write::delete(id)?]);
    }
    if let Some(after) = event.text("after") {
        return Ok(vec![Write::replace(id, parse_document(after)?)?]);
    }
    let update = event.get("updateDescription").and_then(Bson::as_document);
    let update = update.ok_or_else(|| Error::bad_record("the event has neither after nor updateDescription"))?;
    let list = |name| if let Some(Bson::Array(items)) = update.get(name) { &items[..] } else { &[] };
    let shortened = list("truncatedArrays").iter().filter_map(Bson::as_document).filter_map(|array| {
        let slice = Document::of("$each", Bson::Array(Vec::new())).with("$slice", array.get("size")?.clone());
        Some((array.text("field")?.into(), slice.into()))
    });
    let removed = list("removedFields").iter().filter_map(|path| Some((path.item()?.text()?.into(), true.into())));
    let updated = parse_document(update.text("updatedFields").unwrap_or("{}"))?;
    // One update may not change both an array and its items.
    let steps = [vec![("$push", shortened.collect())], vec![("$unset", removed.collect()), ("$set", updated)]];
    let operators = steps.map(|step| {
        let needed = step.into_iter().filter(|(_, fields): &(_, Document)| !fields.is_empty());
        Document::from_iter(needed.map(|(operator, fields)| (operator.into(), fields.into())))
    });
    operators.into_iter().filter(|step| !step.is_empty()).map(|step| Write::update(id.clone(), step)).collect()
}

fn row_write(
    op: &str,
    key: Document,
    event: &Document,
    placeholder: &Placeholder,
    origin: Origin<'_>,
) -> Result<Write> {
    let row = |name| {
        let row = event.get(name).and_then(Bson::as_document).filter(|row| !row.is_empty());
        row.cloned().ok_or_else(|| Error::bad_record(format!("the event has no row in '{name}'")))
    };
    let fields = match op {
        _ if !key.is_empty() => by_id(key.clone().into()),
        "c" | "r" => by_id(origin.object_id()),
        _ => row("before")?,
    };
    if op == "d" {
        return Write::delete(fields);
    }
    let mut after = row("after")?;
    after.retain(|name, _| !key.contains_key(name));
    // The database leaves out a large value that has not changed, so the document must keep its own.
    let columns = Members::of(Members::of(origin.record.value())?.get("after"))?;
    let count = after.len();
    after.retain(|name, value| {
        !placeholder.matches(columns.get(name)) && value.item().and_then(Item::text) != Some(&placeholder.text)
    });
    match after.len() < count {
        true if op == "u" => Write::upsert(fields, Document::of("$set", after)),
        true => Err(Error::bad_record(
            "the new row has a placeholder for a large value. Set REPLICA IDENTITY FULL on its table",
        )),
        false => Write::replace(fields, after),
    }
}
