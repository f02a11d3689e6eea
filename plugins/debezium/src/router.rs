//! Sends the events of many tables to one topic.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use ferrule_plugin_lib::capture::names::Adjustment;
use ferrule_plugin_lib::capture::put;
use ferrule_plugin_lib::parts::children;
use ferrule_plugin_lib::settings::{Read, choice, flag, text};
use ferrule_sdk::model::Field;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::envelope::{Cache, assemble, packed};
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
    routes: BTreeMap<String, Option<Route>>,
    /// By the new topic.
    schemas: [Cache<String, SchemaRef>; 2],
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
            routes: BTreeMap::new(),
            schemas: Default::default(),
            class: PhantomData,
        })
    }

    fn route(&self, old: &str) -> Result<Option<Route>> {
        let (mut identifier, rewritten) =
            (Vec::new(), self.identifier.as_ref().map(|rewrite| rewrite.apply(old)).transpose()?.flatten());
        put(&mut identifier, Item::String(rewritten.as_deref().unwrap_or(old)));
        Ok(self.topic.apply(old)?.filter(|topic| !topic.is_empty()).map(|topic| Route { topic, identifier }))
    }
}

impl<C: Class> Plugin for Router<C> {
    const CLASS: &str = C::NAME;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            text("topic.regex", "For the whole name of each topic to reroute.").required().non_empty(),
            text("topic.replacement", "The new topic, with $1 for a group.").required().non_empty(),
            flag("key.enforce.uniqueness", true, "Whether the key gets a field that names the old topic."),
            text("key.field.name", "That field's name.").default(C::KEY_FIELD).non_empty(),
            text("key.field.regex", "For the old topic, if the field should hold something else."),
            text("key.field.replacement", "What it then holds."),
            choice(
                "schema.name.adjustment.mode",
                &Adjustment::CHOICES,
                "How the names of schemas are made fit for Avro.",
            ),
        ]
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }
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
            if self.routes.len() >= MAX_TOPICS {
                self.routes.clear();
            }
            self.routes.insert(record.topic().into(), self.route(record.topic())?);
        }
        let Some(Route { topic, identifier }) = &self.routes[record.topic()] else {
            out.keep();
            return Ok(());
        };
        let (name, [keys, values]) = (|end: &str| self.names.schema(&format!("{topic}.{end}")), &mut self.schemas);
        let (mut key, mut value, key_bytes) = (record.key(), record.value(), std::cell::OnceCell::new());
        if !key.is_null() {
            let old = key.schema.filter(|schema| matches!(schema.ty(), Type::Struct(_)));
            let old = old.ok_or_else(|| {
                Error::bad_record("the key is not a struct. Use a converter with schemas, or RegexRouter")
            })?;
            let mut fields = Vec::from_iter(children(key)?.into_iter().map(|field| packed(field).into()));
            fields.extend(self.key_field.iter().map(|_| identifier.into()));
            let added = self.key_field.iter().map(|name| Field::new(name, Schema::new(Type::String)));
            let schema = keys.get(old, topic.clone(), || {
                renamed(old, name("Key"), old.fields().iter().cloned().chain(added).collect())
            });
            key = Datum::msgpack(key_bytes.get_or_init(|| assemble(&fields))).with_schema(schema);
        }
        if let Some(old) = value
            .schema
            .filter(|schema| !value.is_null() && schema.name().is_some_and(|name| name.ends_with(".Envelope")))
        {
            let field = |field: &Field| match (field.name(), field.schema()) {
                (side @ ("before" | "after"), row) if !row.fields().is_empty() => {
                    Field::new(side, renamed(row, name("Value"), row.fields().into()))
                }
                _ => field.clone(),
            };
            value.schema =
                Some(values.get(old, topic.clone(), || {
                    renamed(old, name("Envelope"), old.fields().iter().map(field).collect())
                }));
        }
        out.push(topic, key, value).map(drop)
    }
}
