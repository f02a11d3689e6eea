//! The keys that say how Connect's schemas and Avro's are translated.

use ferrule_avro::MappingOptions;
use ferrule_model::Error;
use ferrule_model::config::{Config, Key, KeyType};

use crate::converters::registry::confluent::refuse_unsupported;
use crate::values::REPLACE_NULL_KEY;

pub fn keys() -> Vec<Key> {
    let flag = |name, default: bool, about| Key::new(name, KeyType::Boolean, about).default(default);
    vec![
        flag("connect.meta.data", true, "Whether Connect's names, versions and parameters go into Avro schemas."),
        flag("enhanced.avro.schema.support", false, "Whether enums, and the full names of a union's types, are kept."),
        flag("scrub.invalid.names", false, "Whether characters that Avro forbids in names are replaced."),
        flag("ignore.default.for.nullables", true, "Whether a null field stays null although it has a default."),
        flag(REPLACE_NULL_KEY, false, "True means the same as ignore.default.for.nullables=false."),
        flag("allow.optional.map.keys", false, "Whether a map with optional string keys is an Avro map."),
        flag("flatten.singleton.unions", true, "Whether a union of one type is read as that type."),
    ]
}

/// Confluent's keys that Ferrule lacks, each with its harmless value.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("avro.reflection.allow.null", "false"),
    ("avro.remove.java.properties", "false"),
    ("discard.type.doc.default", "false"),
    ("schema.reflection", "false"),
];

pub fn options(config: &Config) -> Result<MappingOptions, Error> {
    refuse_unsupported(config, &UNSUPPORTED)?;
    Ok(MappingOptions {
        metadata: config.get("connect.meta.data")?,
        enhanced: config.get("enhanced.avro.schema.support")?,
        scrub_names: config.get("scrub.invalid.names")?,
        ignore_defaults: config.get("ignore.default.for.nullables")? && !config.get::<bool>(REPLACE_NULL_KEY)?,
        optional_map_keys: config.get("allow.optional.map.keys")?,
        flatten_singletons: config.get("flatten.singleton.unions")?,
    })
}
