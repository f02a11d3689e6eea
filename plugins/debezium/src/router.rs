//! Sends the events of many tables to one topic.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_lib_common::values::children;
use ferrule_lib_events::names::Adjustment;
use ferrule_lib_events::put;
use ferrule_sdk::model::Field;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::envelope::{self, SchemaCache, pack_struct, packed};
use crate::rewrite::Rewrite;

const MAX_TOPICS: usize = 100_000;

pub trait Class: 'static {
    const NAME: &str;
    const KEY_FIELD: &str;
}

pub struct ByLogicalTable;
pub struct ToLogicalTopic;

impl Class for ByLogicalTable {
    const NAME: &str = "io.debezium.transforms.ByLogicalTableRouter";
    const KEY_FIELD: &str = "__dbz__physicalTableIdentifier";
}

impl Class for ToLogicalTopic {
    const NAME: &str = "io.debezium.transforms.ToLogicalTopicRouter";
    const KEY_FIELD: &str = "__dbz__sourceIdentifier";
}

struct Route {
    topic: String,
    /// What tells the key from those of the other tables, in MessagePack.
    identifier: Vec<u8>,
}

pub struct Router<C> {
    topic: Rewrite,
    identifier: Option<Rewrite>,
    key_field: Option<String>,
    names: Adjustment,
    is_strict: bool,
    /// The route of each old topic. One that is not rerouted has `None`.
    routes: BTreeMap<String, Option<Route>>,
    /// The old topic that has each new topic and identifier.
    owners: BTreeMap<(String, Vec<u8>), String>,
    /// The variant of a schema is the new topic.
    key_schemas: SchemaCache<String, SchemaRef>,
    value_schemas: SchemaCache<String, SchemaRef>,
    class: PhantomData<C>,
}

impl<C: Class> Router<C> {
    fn new(config: &Config) -> Result<Self, Problem> {
        Ok(Self {
            topic: Rewrite::read(config, "topic.regex", "topic.replacement")?,
            identifier: config
                .given("key.field.regex")
                .map(|_| Rewrite::read(config, "key.field.regex", "key.field.replacement"))
                .transpose()?,
            key_field: config
                .given("key.field.name")
                .filter(|_| config.is_on("key.enforce.uniqueness"))
                .map(Into::into),
            names: Adjustment::named(&config.chosen("schema.name.adjustment.mode")),
            is_strict: config.is_strict(),
            routes: BTreeMap::new(),
            owners: BTreeMap::new(),
            key_schemas: SchemaCache::default(),
            value_schemas: SchemaCache::default(),
            class: PhantomData,
        })
    }

    fn route(&self, old: &str) -> Result<Option<Route>> {
        let mut identifier = Vec::new();
        let rewritten = self.identifier.as_ref().map(|rewrite| rewrite.apply(old)).transpose()?.flatten();
        put(&mut identifier, Item::String(rewritten.as_deref().unwrap_or(old)));
        Ok(self.topic.apply(old)?.filter(|topic| !topic.is_empty()).map(|topic| Route { topic, identifier }))
    }

    fn add_route(&mut self, old: &str) -> Result<()> {
        if self.routes.len() >= MAX_TOPICS {
            self.routes.clear();
            self.owners.clear();
        }
        let route = self.route(old)?;
        if let Some(Route { topic, identifier }) = route.as_ref().filter(|_| self.is_strict && self.key_field.is_some())
        {
            let owner = self.owners.entry((topic.clone(), identifier.clone())).or_insert_with(|| old.into());
            if owner != old {
                return Err(Error::bad_config(format!(
                    "key.field.regex gives {owner} and {old} one identifier, so their rows would overwrite each other in {topic}. \
                     Make it tell them apart, or set key.enforce.uniqueness=false"
                )));
            }
        }
        self.routes.insert(old.into(), route);
        Ok(())
    }
}

impl<C: Class> Plugin for Router<C> {
    const CLASS: &str = C::NAME;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            text("topic.regex", "A regex for the whole name of each topic to reroute.").required().non_empty(),
            text("topic.replacement", "The new topic, with $1 for a group.").required().non_empty(),
            flag("key.enforce.uniqueness", true, "Whether the key gets a field that names the old topic."),
            text("key.field.name", "That field's name.").default(C::KEY_FIELD).non_empty(),
            text("key.field.regex", "A regex for the old topic, if that field should hold something else."),
            text("key.field.replacement", "What that field then holds, with $1 for a group."),
            choice(
                "schema.name.adjustment.mode",
                &Adjustment::CHOICES,
                "How the names of schemas are made valid for Avro.",
            ),
        ]
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }

    fn differences(config: &Config, _: Option<&str>) -> Result<Vec<String>> {
        let note = "a truncate of a rerouted table is a bad record, since it would empty the others too. To send it, set errors.strict=false";
        Ok(Vec::from_iter(config.is_strict().then(|| note.into())))
    }
}

fn is_truncate(value: Datum<'_>) -> Result<bool> {
    Ok(envelope::open(value)?.is_some_and(|(_, envelope)| envelope.text("op") == Some("t")))
}

/// Returns the key's schema, if a field of this name can be added to it.
fn key_schema<'a>(key: Datum<'a>, added: Option<&str>) -> Result<&'a SchemaRef> {
    let Some(schema) = key.schema.filter(|schema| matches!(schema.ty(), Type::Struct(_))) else {
        return Err(Error::bad_record("the key is not a struct. Use a converter with schemas, or RegexRouter"));
    };
    if let Some(name) = added.filter(|name| schema.fields().iter().any(|field| field.name() == *name)) {
        return Err(Error::bad_record(format!("the key has a field {name} already. Set another key.field.name")));
    }
    Ok(schema)
}

fn renamed(schema: &Schema, name: String, fields: Vec<Field>) -> SchemaRef {
    let renamed = schema.with_type(Type::Struct(fields)).named(name);
    if schema.is_optional() { renamed.optional() } else { renamed }.into()
}

impl<C: Class> Transform for Router<C> {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self::new(config)?)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        if !self.routes.contains_key(record.topic()) {
            self.add_route(record.topic())?;
        }
        let Some(Route { topic, identifier }) = &self.routes[record.topic()] else {
            out.keep();
            return Ok(());
        };
        let name = |ending: &str| self.names.schema(&format!("{topic}.{ending}"));
        let mut key = record.key();
        let mut value = record.value();
        if key.is_null() && self.is_strict && topic != record.topic() && is_truncate(value)? {
            return Err(Error::bad_record(format!(
                "a truncate of {} would empty all the tables that share {topic}. To go on without truncates, set \
                 skipped.operations=t in the source. To send it all the same, set errors.strict=false",
                record.topic()
            )));
        }
        let key_bytes;
        if !key.is_null() {
            let old = key_schema(key, self.key_field.as_deref())?;
            let mut values = Vec::from_iter(children(key)?.into_iter().map(|field| packed(field).into()));
            if self.key_field.is_some() {
                values.push(identifier.into());
            }
            key_bytes = pack_struct(&values);
            let added = self.key_field.iter().map(|name| Field::new(name, Schema::new(Type::String)));
            let make = || renamed(old, name("Key"), old.fields().iter().cloned().chain(added).collect());
            key = Datum::msgpack(&key_bytes).with_schema(self.key_schemas.get(old, topic.clone(), make));
        }
        if let Some(old) = envelope::schema(value) {
            let rename_row = |field: &Field| match (field.name(), field.schema()) {
                (side @ ("before" | "after"), row) if !row.fields().is_empty() => {
                    Field::new(side, renamed(row, name("Value"), row.fields().into()))
                }
                _ => field.clone(),
            };
            let make = || renamed(old, name("Envelope"), old.fields().iter().map(rename_row).collect());
            value.schema = Some(self.value_schemas.get(old, topic.clone(), make));
        }
        out.push(topic, key, value)?;
        Ok(())
    }
}
