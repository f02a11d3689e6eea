//! Turns each new document of an outbox collection into the message that it describes.

use ferrule_lib_bson::{Bson, Item, JsonWriter, Layout, Mode, parse_document};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::values::Members;
use ferrule_lib_events::names::Adjustment;
use ferrule_sdk::prelude::*;

use super::structs::Structs;
use crate::envelope;
use crate::outbox::EventRouter;

const EXPAND: &str = "collection.expand.json.payload";
const PAYLOAD: JsonWriter = JsonWriter { mode: Mode::Canonical, layout: Layout::Indented, has_java_faults: false };

/// It has the keys of the router for tables, with `collection` for `table`.
pub struct MongoEventRouter {
    router: EventRouter,
    structs: Structs,
    /// A document in this field becomes JSON text.
    text_field: Option<String>,
    time_field: Option<String>,
}

impl MongoEventRouter {
    fn new(config: &Config) -> Result<Self> {
        let own = config.settings().iter().filter(|(key, _)| *key != EXPAND && !key.starts_with("table."));
        let for_tables = own.map(|(key, value)| (key.replacen("collection.", "table.", 1), value.clone()));
        Ok(Self {
            router: EventRouter::start(&Config::new(&EventRouter::keys(), for_tables.collect())?)?,
            structs: Structs::new(false, Adjustment::None, config.is_strict()),
            text_field: config
                .given("collection.field.event.payload")
                .filter(|_| !config.is_on(EXPAND))
                .map(Into::into),
            time_field: config.given("collection.field.event.timestamp").map(Into::into),
        })
    }
}

impl Plugin for MongoEventRouter {
    const CLASS: &str = "io.debezium.connector.mongodb.transforms.outbox.MongoEventRouter";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let mut keys = EventRouter::keys();
        keys.retain(|key| {
            key.name.starts_with("route.") || (key.name.starts_with("table.") && !key.name.starts_with("table.json."))
        });
        for key in &mut keys {
            key.name = key.name.replacen("table.", "collection.", 1);
            key.display_name = key.name.clone();
            key.documentation = key
                .documentation
                .replace("column", "field")
                .replace("COLUMN", "FIELD")
                .replace("of JSON text", "that is a document");
            key.default_value =
                key.default_value.take().map(|default| if default == "id" { "_id".into() } else { default });
        }
        keys
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(
            Self::new(config).err().map(|error| Problem::new("type", error.message.replace("table.", "collection."))),
        )
    }
}

impl Transform for MongoEventRouter {
    fn start(config: &Config) -> Result<Self> {
        Self::new(config)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let Some((_, envelope)) = envelope::open(record.value())? else { return self.router.apply(record, out) };
        if envelope.text("op") == Some("u") {
            return self.router.drop_update();
        }
        let Some(after) = envelope.text("after") else { return Ok(()) };
        let mut document = parse_document(after)?;
        if let Some(payload @ Bson::Document(_)) = self.text_field.as_ref().and_then(|field| document.get_mut(field)) {
            *payload = PAYLOAD.to_text(payload)?.as_str().into();
        }
        if let Some(time) = self.time_field.as_ref().and_then(|field| document.get_mut(field))
            && let Some(millis) = time.item().and_then(Item::integer)
        {
            *time = Bson::date_time(millis);
        }
        let (schema, value) = self.structs.convert(envelope.get("after").schema().and_then(Schema::name), document)?;
        let mut packed = Vec::new();
        value.pack(Some(&schema), &mut packed)?;
        self.router.route(&envelope, &Members::of(Datum::msgpack(&packed).with_schema(&schema))?, &schema, out)
    }
}
