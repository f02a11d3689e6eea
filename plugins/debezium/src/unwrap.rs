//! Replaces a change event with its row.

use std::borrow::Cow;

use ferrule_lib_common::counters;
use ferrule_lib_common::old_keys::{self, OldKey};
use ferrule_lib_common::settings::{ConfigExt, flag, text};
use ferrule_lib_common::values::{Members, children, plain_text};
use ferrule_lib_events::{is_before, optional};
use ferrule_sdk::NewRecord;
use ferrule_sdk::model::Field;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::envelope::{self, SchemaCache, pack_struct, packed, packed_or_default, repeated_name};

const MODE: &str = "delete.tombstone.handling.mode";
const OLD_MODE: &str = "delete.handling.mode";
const OLD_DROP: &str = "drop.tombstones";
const FILL_DEFAULTS: &str = "replace.null.with.default";
/// The strings `true` and `false` in MessagePack.
const PACKED_TRUE: &[u8] = b"\xa4true";
const PACKED_FALSE: &[u8] = b"\xa5false";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDelete {
    Drop,
    /// The value becomes a null that has the row's schema.
    Null,
    Tombstone,
    Rewrite,
}

/// An item of `add.fields` or `add.headers`: a field of the envelope, or of one of its structs.
pub struct Reference {
    parent: Option<String>,
    field: String,
    new_name: String,
}

/// Where a reference leads in one envelope's schema.
pub struct Resolved {
    pub new_field: Field,
    /// The index among the envelope's fields, and then among those of the struct there.
    outer: usize,
    inner: Option<usize>,
}

pub struct Additions<T> {
    pub fields: Vec<T>,
    pub headers: Vec<T>,
}

/// The fields that a record's header asks to drop.
struct Dropped {
    names: Vec<String>,
    only_if_optional: bool,
}

impl Dropped {
    fn keeps(&self, field: &Field) -> bool {
        !self.names.iter().any(|name| name == field.name()) || (self.only_if_optional && !field.schema().is_optional())
    }

    fn keeps_all(&self, schema: &Schema) -> bool {
        schema.fields().iter().all(|field| self.keeps(field))
    }

    fn kept_fields(&self, schema: &Schema) -> Vec<Field> {
        schema.fields().iter().filter(|field| self.keeps(field)).cloned().collect()
    }

    /// Returns the kept values in MessagePack.
    fn kept_values<'a>(
        &self,
        schema: &Schema,
        values: &Members<'a>,
        fills_defaults: bool,
    ) -> Result<Vec<Cow<'a, [u8]>>> {
        let kept = schema.fields().iter().zip(&values.0).filter(|(field, _)| self.keeps(field));
        kept.map(|(_, (_, value))| if fills_defaults { packed_or_default(*value) } else { Ok(packed(*value).into()) })
            .collect()
    }
}

pub struct ExtractNewRecordState {
    on_delete: OnDelete,
    keeps_tombstones: bool,
    fills_defaults: bool,
    is_strict: bool,
    route_by: Option<String>,
    references: Additions<Reference>,
    drop_header: Option<String>,
    drops_from_key: bool,
    drops_only_optional: bool,
    resolved: SchemaCache<(), Additions<Resolved>>,
    /// The variants are whether the row is the old one, and which fields are dropped.
    value_schemas: SchemaCache<(bool, Vec<String>), Result<SchemaRef>>,
    key_schemas: SchemaCache<Vec<String>, SchemaRef>,
}

fn replaced_keys() -> [OldKey; 2] {
    // With the default prefix, this names the header `__debezium-operation`, as the old key did.
    let header = |value: &str, _: &_| Ok(value.eq_ignore_ascii_case("true").then(|| "op:debezium-operation".into()));
    [OldKey::translated("operation.header", "add.headers", header), OldKey::renamed("add.source.fields", "add.fields")]
}

pub fn references(config: &Config, key: &str) -> Result<Vec<Reference>, Problem> {
    let prefix = config.text(&format!("{key}.prefix")).unwrap_or_default();
    let reference = |item: &String| {
        let (path, alias) =
            item.split_once(':').map_or((item.as_str(), None), |(path, alias)| (path.trim(), Some(alias.trim())));
        let (parent, field) = match (path.split_once('.'), path) {
            (Some((_, field)), _) if field.contains('.') => {
                return Err(Problem::invalid(key, item, "Write FIELD or STRUCT.FIELD, and any :NAME"));
            }
            (Some((parent, field)), _) => (Some(parent), field),
            (None, "op" | "ts_ms" | "ts_us" | "ts_ns") => (None, path),
            (None, "id" | "data_collection_order" | "total_order") => (Some("transaction"), path),
            (None, _) => (Some("source"), path),
        };
        let new_name = prefix.to_owned() + &alias.map_or_else(|| path.replace('.', "_"), Into::into);
        Ok(Reference { parent: parent.map(Into::into), field: field.into(), new_name })
    };
    config.list(key).iter().filter(|item| !item.is_empty()).map(reference).collect()
}

impl Additions<Reference> {
    /// A tombstone has no envelope, so it gets only the headers for the operation.
    pub fn mark_as_delete(&self, mut tombstone: NewRecord<'_>) -> Result<()> {
        thread_local!(static TEXT: SchemaRef = Schema::new(Type::String).into());
        for reference in self.headers.iter().filter(|reference| reference.field == "op") {
            tombstone =
                TEXT.with(|schema| tombstone.header(&reference.new_name, Datum::text("d").with_schema(schema)))?;
        }
        Ok(())
    }

    /// Leaves out the references that lead nowhere.
    pub fn resolve(&self, envelope: &Schema) -> Additions<Resolved> {
        let resolve = |references: &[Reference]| references.iter().filter_map(|one| one.resolve(envelope)).collect();
        Additions { fields: resolve(&self.fields), headers: resolve(&self.headers) }
    }
}

impl Reference {
    fn resolve(&self, envelope: &Schema) -> Option<Resolved> {
        let index_of = |schema: &Schema, name: &str| schema.fields().iter().position(|field| field.name() == name);
        let nested = || {
            let outer = index_of(envelope, self.parent.as_ref()?)?;
            Some((outer, Some(index_of(envelope.fields()[outer].schema(), &self.field)?)))
        };
        let (outer, inner) = nested().or_else(|| Some((index_of(envelope, &self.field)?, None)))?;
        let parent = envelope.fields()[outer].schema();
        let schema = inner.map_or(parent, |at| parent.fields()[at].schema());
        Some(Resolved {
            new_field: Field::new(&self.new_name, schema.with_type(schema.ty().clone()).optional()),
            outer,
            inner,
        })
    }
}

impl Resolved {
    pub fn value<'a>(&'a self, envelope: &Members<'a>) -> Result<Datum<'a>> {
        let outer = envelope.0[self.outer].1;
        let found = match self.inner {
            Some(at) => children(outer)?.get(at).copied().unwrap_or_default(),
            None => outer,
        };
        Ok(found.with_schema(self.new_field.schema()))
    }
}

impl ExtractNewRecordState {
    fn new(config: &Config) -> Result<Self, Problem> {
        let (on_delete, keeps_tombstones) = delete_handling(config);
        Ok(Self {
            on_delete,
            keeps_tombstones,
            fills_defaults: config.is_on(FILL_DEFAULTS),
            is_strict: config.is_strict(),
            route_by: config.given("route.by.field").map(Into::into),
            references: Additions {
                fields: references(config, "add.fields")?,
                headers: references(config, "add.headers")?,
            },
            drop_header: config.given("drop.fields.header.name").map(Into::into),
            drops_from_key: config.is_on("drop.fields.from.key"),
            drops_only_optional: config.is_on("drop.fields.keep.schema.compatible"),
            resolved: SchemaCache::default(),
            value_schemas: SchemaCache::default(),
            key_schemas: SchemaCache::default(),
        })
    }

    fn dropped(&self, record: Record<'_>) -> Result<Dropped> {
        let header =
            self.drop_header.as_ref().and_then(|wanted| record.headers().find(|(name, _)| *name == wanted.as_bytes()));
        let names = children(header.map_or(Datum::NULL, |(_, names)| names))?.into_iter().map(plain_text);
        Ok(Dropped { names: names.collect::<Result<_, _>>()?, only_if_optional: self.drops_only_optional })
    }

    fn topic<'a>(&self, record: Record<'a>, columns: &Members<'a>) -> Result<&'a str> {
        let Some(name) = &self.route_by else { return Ok(record.topic()) };
        if !columns.has(name) {
            return Err(Error::bad_record(format!("the row has no field {name} to route by")));
        }
        Ok(columns.text(name).filter(|topic| !topic.trim().is_empty()).unwrap_or(record.topic()))
    }

    /// Whoever drops deletes has accepted that rows stay downstream.
    fn drop_truncate(&self, topic: &str) -> Result<()> {
        if self.is_strict && self.on_delete != OnDelete::Drop {
            return Err(Error::bad_record(format!(
                "an event of {topic} has no row, as after a truncate, and dropping it would leave the table's rows downstream. \
                 To go on without truncates, set skipped.operations=t in the source, or errors.strict=false here"
            )));
        }
        counters::add("truncates_dropped", 1, Level::Info, "ExtractNewRecordState drops an event that has no row");
        Ok(())
    }

    /// Pushes the row of a change event, whose value has this schema and these fields.
    fn unwrap(
        &mut self,
        record: Record<'_>,
        schema: &SchemaRef,
        envelope: &Members<'_>,
        out: &mut Outputs<'_>,
    ) -> Result<()> {
        let is_delete = envelope.get("after").is_null();
        let row = envelope.get(if is_delete { "before" } else { "after" });
        let Some(row_schema) = row.schema.filter(|_| !row.is_null()) else {
            return self.drop_truncate(record.topic());
        };
        if is_delete && self.on_delete == OnDelete::Drop {
            return Ok(());
        }
        let columns = Members::of(row)?;
        let dropped = self.dropped(record)?;
        let topic = self.topic(record, &columns)?;
        let additions = self.resolved.get(schema, (), || self.references.resolve(schema));
        let marks_deletes = self.on_delete == OnDelete::Rewrite;
        // Debezium fills in defaults wherever it drops a field, whatever its setting says.
        let fills_when_dropping = self.fills_defaults || !self.is_strict;
        let fills_defaults =
            (marks_deletes && self.fills_defaults) || (fills_when_dropping && !dropped.keeps_all(row_schema));

        let mut values = dropped.kept_values(row_schema, &columns, fills_defaults)?;
        if marks_deletes {
            values.push(if is_delete { PACKED_TRUE } else { PACKED_FALSE }.into());
        }
        for added in &additions.fields {
            values.push(packed(added.value(envelope)?).into());
        }
        let value_bytes = pack_struct(&values);
        let value = match self.on_delete {
            OnDelete::Null if is_delete => envelope.get("after"),
            OnDelete::Tombstone if is_delete => Datum::NULL,
            on_delete => {
                let make = || value_schema(row_schema, &dropped, on_delete, &additions.fields);
                let made = self.value_schemas.get(schema, (is_delete, dropped.names.clone()), make);
                Datum::msgpack(&value_bytes).with_schema(made.as_ref().map_err(Error::clone)?)
            }
        };

        let mut key = record.key();
        let key_bytes;
        if let Some(old) = key.schema.filter(|old| self.drops_from_key && !key.is_null() && !dropped.keeps_all(old)) {
            key_bytes = pack_struct(&dropped.kept_values(old, &Members::of(key)?, fills_when_dropping)?);
            let make = || old.with_type(Type::Struct(dropped.kept_fields(old))).into();
            key = Datum::msgpack(&key_bytes).with_schema(self.key_schemas.get(old, dropped.names.clone(), make));
        }

        let mut pushed = out.push(topic, key, value)?;
        for header in &additions.headers {
            pushed = pushed.header(header.new_field.name(), header.value(envelope)?)?;
        }
        Ok(())
    }
}

fn value_schema(row: &Schema, dropped: &Dropped, on_delete: OnDelete, added: &[Resolved]) -> Result<SchemaRef> {
    let mut fields = dropped.kept_fields(row);
    if on_delete == OnDelete::Rewrite {
        fields.push(Field::new("__deleted", optional(Type::String)));
    }
    fields.extend(added.iter().map(|added| added.new_field.clone()));
    let schema = row.with_type(Type::Struct(fields));
    if let Some(name) = repeated_name(&schema) {
        return Err(Error::bad_record(format!(
            "the row would have two fields named {name}. Change add.fields.prefix, or add the field as FIELD:NAME"
        )));
    }
    Ok(schema.into())
}

/// Returns what becomes of a delete, and whether its tombstone is kept.
pub fn delete_handling(config: &Config) -> (OnDelete, bool) {
    match config.chosen(MODE).as_str() {
        "" if has_old_keys(config) => {
            let on_delete = match config.chosen(OLD_MODE).as_str() {
                "rewrite" => OnDelete::Rewrite,
                "none" => OnDelete::Null,
                _ => OnDelete::Drop,
            };
            (on_delete, config.is(OLD_DROP, "false"))
        }
        "drop" => (OnDelete::Drop, false),
        "rewrite" => (OnDelete::Rewrite, false),
        "rewrite-with-tombstone" => (OnDelete::Rewrite, true),
        "delete-to-tombstone" => (OnDelete::Tombstone, false),
        _ => (OnDelete::Null, false),
    }
}

fn has_old_keys(config: &Config) -> bool {
    config.given(OLD_MODE).is_some() || config.given(OLD_DROP).is_some()
}

impl Plugin for ExtractNewRecordState {
    const CLASS: &str = "io.debezium.transforms.ExtractNewRecordState";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let modes = ["tombstone", "drop", "rewrite", "rewrite-with-tombstone", "delete-to-tombstone"];
        vec![
            text(MODE, "What becomes of a delete and its tombstone. By default, tombstone.")
                .one_of_ignoring_case(&modes),
            text(OLD_MODE, "The older key for a delete. It counts if the new one is not set.")
                .one_of_ignoring_case(&["drop", "rewrite", "none"]),
            Key::new(OLD_DROP, KeyType::Boolean, "The older key for whether tombstones are dropped."),
            Key::new(
                "add.fields",
                KeyType::List,
                "Fields of the envelope to add to the row, such as op,table,source.ts_ms:time.",
            ),
            text("add.fields.prefix", "The start of each added field's name.").default("__"),
            Key::new(
                "add.headers",
                KeyType::List,
                "Fields of the envelope to add as headers, written as in add.fields.",
            ),
            text("add.headers.prefix", "The start of each added header's name.").default("__"),
            text("route.by.field", "A field of the row that names the topic."),
            flag(FILL_DEFAULTS, false, "Whether a null in a rewritten row becomes its field's default."),
            text("drop.fields.header.name", "A header with a list of the fields to drop."),
            flag("drop.fields.from.key", false, "Whether those fields are dropped from the key too."),
            flag("drop.fields.keep.schema.compatible", true, "Whether only optional fields are dropped."),
        ]
    }

    fn prepare_settings(settings: &mut Settings) -> Result<()> {
        old_keys::honour(&replaced_keys(), settings)
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        old_keys::notes(&replaced_keys(), config)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        let mut notes = Vec::from_iter(match (config.given(MODE), has_old_keys(config), is_before(version, [3, 2])) {
            (None, false, true) => Some(format!(
                "a delete becomes a tombstone, where Debezium 3.1 drops it. To keep that, set {MODE}=drop"
            )),
            (None, true, false) => Some(format!(
                "{OLD_MODE} and {OLD_DROP} count again, where Debezium 3.7 ignores them. To keep that, set {MODE}=tombstone"
            )),
            _ => None,
        });
        if !is_before(version, [2, 0]) {
            notes.extend(old_keys::counting_again(&replaced_keys(), config));
        }
        let own = Self::new(config)?;
        if own.on_delete == OnDelete::Rewrite && !own.fills_defaults {
            notes.push(format!("a null stays null. To put the field's default in its place, set {FILL_DEFAULTS}=true"));
        }
        if own.is_strict && own.on_delete != OnDelete::Drop {
            notes.push(
                "a truncate is a bad record, since no row can stand for it. To drop it, set errors.strict=false".into(),
            );
        }
        Ok(notes)
    }
}

impl Transform for ExtractNewRecordState {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self::new(config)?)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        match envelope::open(record.value())? {
            Some((schema, envelope)) => self.unwrap(record, schema, &envelope, out)?,
            None if !record.value().is_null() => {
                out.keep();
            }
            None if self.keeps_tombstones => {
                self.references.mark_as_delete(out.push(record.topic(), record.key(), record.value())?)?
            }
            None => {}
        }
        Ok(())
    }
}
