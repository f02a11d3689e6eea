//! The keys of Confluent's converter.

use std::time::Duration;

use ferrule_model::Error;
use ferrule_model::config::KeyType::{Boolean, Class, Int, List, Password, String as Text};
use ferrule_model::config::{Config, Key, trim};

use super::schema::AvroSchema;
use crate::converters::converter::TYPE_KEY;
use crate::converters::registry::IdLookup;
use crate::values::REPLACE_NULL_KEY;

pub fn keys() -> Vec<Key> {
    let flag = |name, default: bool, about| Key::new(name, Boolean, about).default(default);
    let strategy = |name| {
        let about = "TopicNameStrategy, RecordNameStrategy or TopicRecordNameStrategy.";
        Key::new(name, Class, about).default("io.confluent.kafka.serializers.subject.TopicNameStrategy")
    };
    vec![
        Key::new("schema.registry.url", List, "The registry's URLs, tried in turn.").required().non_empty(),
        Key::new("basic.auth.credentials.source", Text, "URL, USER_INFO or SASL_INHERIT.").default("URL"),
        Key::new("basic.auth.user.info", Password, "For USER_INFO, user:password."),
        strategy("key.subject.name.strategy"),
        strategy("value.subject.name.strategy"),
        flag("auto.register.schemas", true, "Whether a schema that its subject lacks is registered."),
        flag("normalize.schemas", false, "Whether the registry normalises a schema before comparing it."),
        flag(
            "use.latest.version",
            false,
            "Reads, and without auto-registration writes, under the subject's latest schema.",
        ),
        Key::new("latest.cache.ttl.sec", Int, "How long the latest schema is kept. -1 is for ever.").default(-1),
        Key::new("use.schema.id", Int, "Without auto-registration, writes under this schema.").default(-1),
        flag("connect.meta.data", true, "Whether Connect's names, versions and parameters go into Avro schemas."),
        flag("enhanced.avro.schema.support", false, "Whether enums, and the full names of a union's types, are kept."),
        flag("scrub.invalid.names", false, "Whether characters that Avro forbids in names are replaced."),
        flag("ignore.default.for.nullables", true, "Whether a null field stays null although it has a default."),
        flag(REPLACE_NULL_KEY, false, "True means the same as ignore.default.for.nullables=false."),
        flag("allow.optional.map.keys", false, "Whether a map with optional string keys is an Avro map."),
        flag("flatten.singleton.unions", true, "Whether a union of one type is read as that type."),
        Key::new("schemas.cache.config", Int, "How many schemas a task keeps.").default(1000).at_least(1),
    ]
}

/// The prefixes of Confluent's keys that Ferrule lacks, each with its harmless value. Ignoring another value would
/// change the bytes or the requests to the registry, so it is refused.
const UNSUPPORTED: [(&str, &str); 15] = [
    ("avro.reflection.allow.null", "false"),
    ("avro.remove.java.properties", "false"),
    ("bearer.auth.", ""),
    ("context.name.strategy", "io.confluent.kafka.serializers.context.NullContextNameStrategy"),
    ("discard.type.doc.default", "false"),
    ("generalized.sum.type.support", "false"),
    ("key.schema.id.", ""),
    ("proxy.host", ""),
    ("request.header.", ""),
    ("rule.actions", ""),
    ("rule.executors", ""),
    ("schema.reflection", "false"),
    ("use.latest.with.metadata", ""),
    ("use.schema.guid", ""),
    ("value.schema.id.", ""),
];

/// How Connect schemas and Avro schemas are translated into each other.
#[derive(Clone, Copy)]
pub struct MappingOptions {
    /// `connect.meta.data`.
    pub metadata: bool,
    /// `enhanced.avro.schema.support`.
    pub enhanced: bool,
    pub scrub_names: bool,
    pub ignore_defaults: bool,
    pub optional_map_keys: bool,
    pub flatten_singletons: bool,
}

/// Which registered schema a value is written under.
#[derive(Clone, Copy)]
pub enum WriterSchema {
    /// The value's own schema, translated to Avro.
    Own(IdLookup),
    Id(i32),
    Latest,
}

enum SubjectStrategy {
    /// The string is `key` or `value`.
    Topic(String),
    Record,
    TopicRecord,
}

pub struct Settings {
    pub options: MappingOptions,
    pub writer_schema: WriterSchema,
    pub reads_latest: bool,
    pub latest_ttl: Option<Duration>,
    pub cache_size: usize,
    strategy: SubjectStrategy,
}

impl Settings {
    pub fn new(config: &Config) -> Result<Self, Error> {
        for (key, value) in config.settings() {
            let unprefixed = key.trim_start_matches("schema.registry.");
            let value = trim(value);
            let is_unsupported = |(start, harmless): &(&str, &str)| {
                unprefixed.starts_with(start) && !value.eq_ignore_ascii_case(harmless)
            };
            if !value.is_empty() && UNSUPPORTED.iter().any(is_unsupported) {
                return Err(Error::bad_config(format!("{key} is not supported by Ferrule's AvroConverter. Remove it")));
            }
        }
        let part: String = config.get(TYPE_KEY)?;
        let key = format!("{part}.subject.name.strategy");
        let class = config.text(&key).map(|class| class.trim_start_matches("io.confluent.kafka.serializers.subject."));
        let strategy = match class {
            Some("TopicNameStrategy") => SubjectStrategy::Topic(part),
            Some("RecordNameStrategy") => SubjectStrategy::Record,
            Some("TopicRecordNameStrategy") => SubjectStrategy::TopicRecord,
            _ => {
                return Err(Error::bad_config(format!(
                    "{key} must be one of Confluent's TopicNameStrategy, RecordNameStrategy and TopicRecordNameStrategy"
                )));
            }
        };
        let reads_latest = config.get("use.latest.version")?;
        Ok(Self {
            options: MappingOptions {
                metadata: config.get("connect.meta.data")?,
                enhanced: config.get("enhanced.avro.schema.support")?,
                scrub_names: config.get("scrub.invalid.names")?,
                ignore_defaults: config.get("ignore.default.for.nullables")?
                    && !config.get::<bool>(REPLACE_NULL_KEY)?,
                optional_map_keys: config.get("allow.optional.map.keys")?,
                flatten_singletons: config.get("flatten.singleton.unions")?,
            },
            writer_schema: match (config.get("auto.register.schemas")?, config.get("use.schema.id")?) {
                (false, id @ 0..) => WriterSchema::Id(id),
                (false, _) if reads_latest => WriterSchema::Latest,
                (register, _) => WriterSchema::Own(IdLookup { register, normalize: config.get("normalize.schemas")? }),
            },
            reads_latest,
            latest_ttl: u64::try_from(config.get::<i32>("latest.cache.ttl.sec")?).ok().map(Duration::from_secs),
            cache_size: config.get("schemas.cache.config")?,
            strategy,
        })
    }

    /// Returns `None` if the strategy needs a record's name, and the schema is not a record.
    pub fn subject(&self, topic: &str, schema: &AvroSchema) -> Option<String> {
        let record = schema.unwrapped().name.as_ref();
        match &self.strategy {
            SubjectStrategy::Topic(part) => Some(format!("{topic}-{part}")),
            SubjectStrategy::Record => record.cloned(),
            SubjectStrategy::TopicRecord => record.map(|record| format!("{topic}-{record}")),
        }
    }
}
