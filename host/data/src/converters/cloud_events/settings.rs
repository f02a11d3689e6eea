//! The keys of Debezium's CloudEventsConverter.

use ferrule_model::Error;
use ferrule_model::config::KeyType::{Boolean, List, String as Text};
use ferrule_model::config::{Config, Key};

pub const ENVELOPE_FORMAT: &str = "serializer.type";
pub const DATA_FORMAT: &str = "data.serializer.type";
const METADATA: &str = "metadata.source";
const EXTENSIONS: &str = "extension.attributes.enable";
const TRACING: &str = "opentelemetry.tracing.attributes.enable";
const DATA_NAME_FROM_HEADER: &str = "schema.data.name.source.header.enable";
const SCHEMA_NAME: &str = "schema.cloudevents.name";
const ADJUSTMENT: &str = "schema.name.adjustment.mode";

pub fn keys() -> Vec<Key> {
    let format = |key, about| Key::new(key, Text, about).default("json").one_of_ignoring_case(&["json", "avro"]);
    vec![
        format(ENVELOPE_FORMAT, "The format of the event. Options for it start with json. or avro."),
        format(DATA_FORMAT, "The format of the event's data."),
        Key::new(
            METADATA,
            List,
            "Whether the source block is in the value or a header, and where attributes come from.",
        )
        .default("value,id:generate,type:generate,traceparent:header,dataSchemaName:generate"),
        Key::new(EXTENSIONS, Boolean, "Whether the source block's fields become attributes.").default(true),
        Key::new(TRACING, Boolean, "Whether the traceparent header becomes an attribute.").default(false),
        Key::new(DATA_NAME_FROM_HEADER, Boolean, "Whether a header may name the data's schema.").default(false),
        Key::new(SCHEMA_NAME, Text, "The name of the event's Avro schema."),
        Key::new(ADJUSTMENT, Text, "Whether that name is made valid for Avro.")
            .default("avro")
            .one_of_ignoring_case(&["avro", "none"]),
    ]
}

pub struct Settings {
    /// Whether the source block, the operation and the transaction are in headers, as after the outbox router.
    pub has_metadata_in_headers: bool,
    pub has_id_in_header: bool,
    pub has_type_in_header: bool,
    pub has_data_name_in_header: bool,
    pub has_extensions: bool,
    pub has_trace_parent: bool,
    pub schema_name: Option<String>,
    pub adjusts_name: bool,
}

impl Settings {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let usage = || {
            Error::bad_config(format!(
                "{METADATA} must be value or header, and then any of id, type, traceparent and dataSchemaName, each with \
                 :generate or :header"
            ))
        };
        let sources = config.list(METADATA);
        let (global, fields) = sources.split_first().ok_or_else(usage)?;
        let has_metadata_in_headers = global.eq_ignore_ascii_case("header");
        let is_valid = |item: &String| {
            matches!(
                item.split_once(':'),
                Some(("id" | "type" | "traceparent" | "dataSchemaName", "generate" | "header"))
            )
        };
        if !has_metadata_in_headers && !global.eq_ignore_ascii_case("value") || !fields.iter().all(is_valid) {
            return Err(usage());
        }
        let is_in_header = |name: &str| {
            let own = fields.iter().rev().find_map(|item| item.strip_prefix(name)?.strip_prefix(':'));
            own.map_or(has_metadata_in_headers, |source| source == "header")
        };
        Ok(Self {
            has_metadata_in_headers,
            has_id_in_header: is_in_header("id"),
            has_type_in_header: is_in_header("type"),
            has_data_name_in_header: is_in_header("dataSchemaName") && config.get(DATA_NAME_FROM_HEADER)?,
            has_extensions: config.get(EXTENSIONS)?,
            has_trace_parent: config.get(TRACING)?,
            schema_name: config.optional(SCHEMA_NAME)?,
            adjusts_name: config.get::<String>(ADJUSTMENT)?.eq_ignore_ascii_case("avro"),
        })
    }
}
