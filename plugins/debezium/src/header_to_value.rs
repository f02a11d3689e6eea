//! Copies or moves headers into fields of the value.

use ferrule_lib_common::settings::{ConfigExt, text};
use ferrule_lib_common::values::children;
use ferrule_lib_events::put_struct;
use ferrule_sdk::model::Field;
use ferrule_sdk::model::msgpack::NIL;
use ferrule_sdk::prelude::*;

use crate::envelope::{SchemaCache, packed, packed_or_default};

const HEADERS: &str = "headers";
const FIELDS: &str = "fields";
const OPERATION: &str = "operation";

/// A header's value, and the path of its field below the struct at hand.
#[derive(Clone, Copy)]
struct Entry<'a> {
    path: &'a [String],
    schema: &'a SchemaRef,
    value: Datum<'a>,
}

/// The entries for one field of a struct, with their paths from there on.
fn below<'a>(entries: &[Entry<'a>], field: &str) -> Vec<Entry<'a>> {
    let own = entries.iter().filter(|entry| entry.path.first().is_some_and(|first| first == field));
    own.map(|entry| Entry { path: &entry.path[1..], ..*entry }).collect()
}

/// Of several headers with one name, the last counts.
fn ending_here<'a>(entries: &[Entry<'a>]) -> Option<Entry<'a>> {
    entries.iter().rfind(|entry| entry.path.is_empty()).copied()
}

pub struct HeaderToValue {
    /// Each header's name, with the path of its field.
    moves: Vec<(String, Vec<String>)>,
    removes_headers: bool,
    is_strict: bool,
    /// The variant has the path and the schema of each header that the record has.
    schemas: SchemaCache<Vec<(Vec<String>, String)>, Result<SchemaRef>>,
}

impl HeaderToValue {
    fn new(config: &Config) -> Result<Self, Problem> {
        let headers = config.list(HEADERS);
        let fields = config.list(FIELDS);
        if headers.len() != fields.len() {
            return Err(Problem::new(FIELDS, format!("{FIELDS} must have as many items as {HEADERS}")));
        }
        let paths = fields.iter().map(|field| Vec::from_iter(field.split('.').map(String::from)));
        let moves = Vec::from_iter(headers.into_iter().zip(paths));
        if moves.iter().any(|(header, path)| header.is_empty() || path.iter().any(String::is_empty)) {
            return Err(Problem::new(FIELDS, format!("No name in {FIELDS} or {HEADERS} may be empty")));
        }
        let removes_headers = config.is(OPERATION, "move");
        Ok(Self { moves, removes_headers, is_strict: config.is_strict(), schemas: SchemaCache::default() })
    }

    fn path_of(&self, header: &[u8]) -> Option<&[String]> {
        self.moves.iter().find(|(name, _)| name.as_bytes() == header).map(|(_, path)| path.as_slice())
    }
}

/// Debezium makes a struct required when it adds a field, although a null stays null. `keeps_optional` does not.
fn new_schema(old: Option<&Schema>, entries: &[Entry<'_>], keeps_optional: bool) -> Result<Schema> {
    if old.is_some_and(|old| !matches!(old.ty(), Type::Struct(_))) {
        return Err(Error::bad_record(format!("{FIELDS} names a field below one that is not a struct")));
    }
    let mut fields = old.map_or(Vec::new(), |old| old.fields().into());
    for name in entries.iter().filter_map(|entry| entry.path.first()) {
        let position = fields.iter().position(|field| field.name() == name);
        let existing = old.and_then(|old| old.fields().get(position?)).map(|field| &**field.schema());
        let inner = below(entries, name);
        let schema = match (ending_here(&inner), existing) {
            (Some(entry), Some(existing)) if existing.ty().name() != entry.schema.ty().name() => {
                return Err(Error::bad_record(format!("the field {name} has another type than its header")));
            }
            (Some(_), Some(_)) => continue,
            (Some(entry), None) => entry.schema.clone(),
            (None, _) => new_schema(existing, &inner, keeps_optional)?.into(),
        };
        match position {
            Some(position) => fields[position] = Field::new(name, schema),
            None => fields.push(Field::new(name, schema)),
        }
    }
    Ok(match old {
        Some(old) if keeps_optional && old.is_optional() => old.with_type(Type::Struct(fields)).optional(),
        Some(old) => old.with_type(Type::Struct(fields)),
        None => Schema::new(Type::Struct(fields)).optional(),
    })
}

/// `old` has no schema if the struct is new.
fn write(old: Datum<'_>, new: &Schema, entries: &[Entry<'_>], is_strict: bool, out: &mut Vec<u8>) -> Result<()> {
    let values = children(old)?;
    put_struct(out, new.fields().len());
    for (position, field) in new.fields().iter().enumerate() {
        let value = values.get(position).copied().unwrap_or_default();
        let inner = below(entries, field.name());
        match ending_here(&inner) {
            Some(entry) => entry.value.to_value()?.pack(Some(entry.schema), out)?,
            None if inner.is_empty() && is_strict => out.extend_from_slice(packed(value)),
            None if inner.is_empty() => out.extend_from_slice(&packed_or_default(value)?),
            None if value.schema.is_some() && value.is_null() => out.push(NIL),
            None => write(value, field.schema(), &inner, is_strict, out)?,
        }
    }
    Ok(())
}

impl Plugin for HeaderToValue {
    const CLASS: &str = "io.debezium.transforms.HeaderToValue";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            Key::new(HEADERS, KeyType::List, "The names of the headers.").required().non_empty(),
            Key::new(FIELDS, KeyType::List, "The field for each header, such as region or after.region.")
                .required()
                .non_empty(),
            text(OPERATION, "With move, the headers are removed.").required().one_of_ignoring_case(&["move", "copy"]),
        ]
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }

    fn differences(config: &Config, _version: Option<&str>) -> Result<Vec<String>> {
        let note =
            "a null stays null, and an optional struct stays optional. For Debezium's records, set errors.strict=false";
        Ok(Vec::from_iter(config.is_strict().then(|| note.into())))
    }
}

impl Transform for HeaderToValue {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self::new(config)?)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let value = record.value();
        let mut entries = Vec::new();
        for (name, header) in record.headers().filter(|_| !value.is_null()) {
            let Some((_, path)) = self.moves.iter().find(|(known, _)| known.as_bytes() == name) else { continue };
            let no_schema = || Error::bad_record(format!("the header for {} has no schema", path.join(".")));
            entries.push(Entry { path, schema: header.schema.ok_or_else(no_schema)?, value: header });
        }
        if entries.is_empty() {
            out.keep();
            return Ok(());
        }
        let old = value.schema.filter(|schema| matches!(schema.ty(), Type::Struct(_)));
        let old = old.ok_or_else(|| Error::bad_record("HeaderToValue needs a struct with a schema"))?;
        let variant = entries.iter().map(|entry| (entry.path.into(), entry.schema.json().into())).collect();
        let make = || new_schema(Some(old), &entries, self.is_strict).map(Into::into);
        let schema = self.schemas.get(old, variant, make).clone()?;
        let mut written = Vec::new();
        write(value, &schema, &entries, self.is_strict, &mut written)?;

        let value = Datum::msgpack(&written).with_schema(&schema);
        let is_kept = |name: &str| !self.removes_headers || self.path_of(name.as_bytes()).is_none();
        out.push_with_headers(record.topic(), record.key(), value, is_kept)?;
        Ok(())
    }
}
