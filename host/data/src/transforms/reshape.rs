//! `ReplaceField`, `InsertField` and `SetSchemaMetadata`: each changes which fields there are, or their schema.

use std::collections::BTreeMap;

use ferrule_model::config::{Config, Importance, Key, KeyType};
use ferrule_model::{Alterations, DataError, Error, Field, Logical, Schema, Type, Value};

use super::edit::{Edit, Editor, OnNull, by_container};
use super::near_miss;
use super::path::{FieldPath, defaults_key, syntax_key};
use super::record::{Member, Members, RecordContext, Side};
use super::structs::{self, DerivedSchemas, optional_if};
use super::transform::{BuildResult, per_record};
use crate::values::REPLACE_NULL_KEY;
use ferrule_model::java_map::copy_capacity;

pub fn replace_keys() -> Vec<Key> {
    vec![
        Key::new("exclude", KeyType::List, "Fields to drop. This wins over 'include'.").default(""),
        Key::new("include", KeyType::List, "If set, only these fields are kept.").default(""),
        Key::new("renames", KeyType::List, "Fields to rename, as pairs of old:new.").default(""),
        defaults_key(),
        syntax_key(),
    ]
}

#[derive(Default)]
pub struct ReplaceFields {
    exclude: Vec<String>,
    include: Vec<String>,
    renames: Vec<(String, String)>,
    /// Connect's `ReplaceField` fills a new map, while its `HeaderFrom` removes from a copy.
    from_copy: bool,
}

pub fn build_replace(config: &Config, side: Side) -> BuildResult {
    let mut edits = BTreeMap::from([(Vec::new(), ReplaceFields::default())]);
    for FieldPath { parents, name } in FieldPath::list("exclude", config)? {
        edits.entry(parents).or_default().exclude.push(name);
    }
    // Including a nested field includes each container on the way to it.
    for FieldPath { mut parents, mut name } in FieldPath::list("include", config)? {
        loop {
            edits.entry(parents.clone()).or_default().include.push(name);
            let Some(parent) = parents.pop() else { break };
            name = parent;
        }
    }
    for pair in config.list("renames") {
        let Some((old, new)) = pair.split_once(':').filter(|(_, new)| !new.is_empty() && !new.contains(':')) else {
            return Err(Error::bad_config(format!("Invalid rename mapping: {pair}")));
        };
        let FieldPath { parents, name } = FieldPath::new(old, config)?;
        edits.entry(parents).or_default().renames.push((name, new.into()));
    }
    Ok(Box::new(Editor::new(side, OnNull::Pass, config, edits)?))
}

/// Returns the transform with which `HeaderFrom` removes the fields that it has moved.
pub fn remover(paths: &[FieldPath], config: &Config, side: Side) -> Result<Editor<ReplaceFields>, Error> {
    let remove = |names: Vec<(String, ())>| ReplaceFields {
        exclude: names.into_iter().map(|(name, ())| name).collect(),
        from_copy: true,
        ..ReplaceFields::default()
    };
    Editor::new(side, OnNull::Refuse, config, by_container(paths.iter().map(|path| (path.clone(), ())), remove))
}

impl ReplaceFields {
    fn keeps(&self, name: &str) -> bool {
        let is_in = |list: &[String]| list.iter().any(|listed| listed == name);
        !is_in(&self.exclude) && (self.include.is_empty() || is_in(&self.include))
    }

    fn new_name(&self, name: &str) -> Option<&String> {
        self.renames.iter().rfind(|(old, _)| old == name).map(|(_, new)| new)
    }
}

impl Edit for ReplaceFields {
    const SUPPORTS_MAP_REWRITE: bool = true;

    fn edit_schema(&self, old: &Schema, alterations: Alterations) -> Result<Schema, DataError> {
        for name in &self.exclude {
            near_miss::check_schema(name, old, alterations)?;
        }
        let kept = old.fields().iter().filter(|field| self.keeps(field.name()));
        let renamed = |field: &Field| {
            self.new_name(field.name()).map_or(field.clone(), |new| Field::new(new, field.schema().clone()))
        };
        structs::with_fields(old, kept.map(renamed).collect())
    }

    fn edit_struct(&self, old: &Schema, values: &mut Vec<Value>, _: &mut RecordContext<'_>) -> Result<(), DataError> {
        let mut fields = old.fields().iter();
        values.retain(|_| fields.next().is_some_and(|field| self.keeps(field.name())));
        Ok(())
    }

    fn edit_map(&self, members: &mut Members<'_>, context: &mut RecordContext<'_>) -> Result<(), DataError> {
        for name in &self.exclude {
            near_miss::check_map(name, members, context.alterations)?;
        }
        members.0.retain(|member| self.keeps(&member.name));
        if self.renames.is_empty() {
            return Ok(());
        }
        let empty = Vec::with_capacity(members.0.capacity());
        for member in std::mem::replace(&mut members.0, empty) {
            match self.new_name(&member.name) {
                Some(new) => members.put(Member::new(new.clone().into(), member.value), &mut context.alterations)?,
                None if self.renames.iter().any(|(_, new)| *new == member.name) => {
                    members.put(member, &mut context.alterations)?
                }
                None => members.0.push(member),
            }
        }
        Ok(())
    }

    fn map_capacity(&self, len: usize) -> usize {
        if self.from_copy { copy_capacity(len) } else { len }
    }
}

/// What `InsertField` can insert.
enum Inserted {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Static(String),
}

pub fn insert_keys() -> Vec<Key> {
    let key = |what: &str| {
        let about = format!("The field for the {what} value. A trailing ! makes it required, and ? optional.");
        Key::new(&format!("{what}.field"), KeyType::String, &about)
    };
    let mut keys = Vec::from(["topic", "partition", "offset", "timestamp", "static"].map(key));
    keys.extend([
        Key::new("static.value", KeyType::String, "The text for static.field."),
        defaults_key(),
        syntax_key(),
    ]);
    keys
}

struct Insertion {
    what: Inserted,
    required: bool,
}

struct InsertFields(Vec<(String, Insertion)>);

pub fn build_insert(config: &Config, side: Side) -> BuildResult {
    let mut wanted = vec![
        ("topic.field", Inserted::Topic),
        ("partition.field", Inserted::Partition),
        ("offset.field", Inserted::Offset),
        ("timestamp.field", Inserted::Timestamp),
    ];
    if config.text("static.field").is_some() {
        wanted.push(("static.field", Inserted::Static(config.get("static.value")?)));
    }
    let mut insertions = Vec::new();
    for (key, what) in wanted {
        if let Some(field) = config.text(key) {
            let path = FieldPath::new(field.strip_suffix(['!', '?']).unwrap_or(field), config)?;
            insertions.push((path, Insertion { what, required: field.ends_with('!') }));
        }
    }
    if config.text("static.value").is_some() && config.text("static.field").is_none() {
        return Err(Error::bad_config("static.value has no effect without static.field. Set that too"));
    }
    if insertions.is_empty() {
        return Err(Error::bad_config("No field insertion configured"));
    }
    Ok(Box::new(Editor::new(side, OnNull::Pass, config, by_container(insertions, InsertFields))?))
}

impl Inserted {
    fn schema(&self) -> Schema {
        match self {
            Self::Topic | Self::Static(_) => Schema::new(Type::String),
            Self::Partition => Schema::new(Type::Int32),
            Self::Offset => Schema::new(Type::Int64),
            Self::Timestamp => Schema::of(Logical::Timestamp),
        }
    }

    fn value(&self, context: &RecordContext<'_>) -> Result<Value, DataError> {
        Ok(match self {
            Self::Topic => (*context.topic).into(),
            Self::Partition => context.partition.into(),
            Self::Offset => {
                context.offset.ok_or_else(|| DataError::new("only a sink's records have an offset"))?.into()
            }
            Self::Timestamp => context.timestamp.map(Value::Timestamp).into(),
            Self::Static(text) => text.as_str().into(),
        })
    }
}

impl Edit for InsertFields {
    const SUPPORTS_MAP_REWRITE: bool = false;

    fn edit_schema(&self, old: &Schema, _: Alterations) -> Result<Schema, DataError> {
        let field = |(name, Insertion { what, required }): &(String, Insertion)| {
            Field::new(name, optional_if(!required, what.schema()))
        };
        let added = self.0.iter().map(field);
        structs::with_fields(old, old.fields().iter().cloned().chain(added).collect())
    }

    fn edit_struct(
        &self,
        _: &Schema,
        values: &mut Vec<Value>,
        context: &mut RecordContext<'_>,
    ) -> Result<(), DataError> {
        for (_, insertion) in &self.0 {
            values.push(insertion.what.value(context)?);
        }
        Ok(())
    }

    fn edit_map(&self, members: &mut Members<'_>, context: &mut RecordContext<'_>) -> Result<(), DataError> {
        for (name, insertion) in &self.0 {
            let value = match insertion.what.value(context)? {
                Value::Null => continue,
                // With no schema, Connect inserts a timestamp as a plain number.
                Value::Timestamp(ms) => Value::Int64(ms),
                value => value,
            };
            members.put(Member::new(name.clone().into(), value.into()), &mut context.alterations)?;
        }
        Ok(())
    }
}

pub fn metadata_keys() -> Vec<Key> {
    vec![
        Key::new("schema.name", KeyType::String, "The schema's new name.").importance(Importance::High),
        Key::new("schema.version", KeyType::Int, "The schema's new version.").importance(Importance::High),
        defaults_key(),
    ]
}

pub fn build_metadata(config: &Config, side: Side) -> BuildResult {
    let name: Option<String> = config.optional("schema.name")?;
    let version: Option<i32> = config.optional("schema.version")?;
    if name.is_none() && version.is_none() {
        return Err(Error::bad_config("Neither schema name nor version configured"));
    }
    let with_defaults = config.get::<bool>(REPLACE_NULL_KEY)?;
    let mut schemas = DerivedSchemas::default();
    per_record(move |record| {
        let unpacked = record.contents[side].unpacked()?;
        let Some(old) = unpacked.schema.clone() else {
            if unpacked.value == Value::Null {
                return Ok(());
            }
            return Err(DataError::new("the transform needs a schema"));
        };
        if !matches!(old.ty(), Type::Struct(_)) {
            return Err(DataError::new("the transform needs the schema of a struct"));
        }
        if with_defaults && let Value::Struct(values) = &mut unpacked.value {
            structs::fill_defaults(&old, values);
        }
        unpacked.schema = Some(schemas.get(&old, || {
            let mut new = (*old).clone();
            if let Some(name) = &name {
                new = new.named(name);
            }
            if let Some(version) = version {
                new = new.with_version(version);
            }
            Ok(new.into())
        })?);
        Ok(())
    })
}
