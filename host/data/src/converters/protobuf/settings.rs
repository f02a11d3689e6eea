//! The keys that say how Connect's schemas and Protobuf's are translated.

use ferrule_model::Error;
use ferrule_model::config::{Config, Key, KeyType};

use crate::converters::registry::confluent::refuse_unsupported;
use crate::values::REPLACE_NULL_KEY;

pub const OPTIONAL_KEY: &str = "optional.for.nullables";
pub const NANOSECONDS_KEY: &str = "timestamp.nanoseconds";
const WRAPPER_KEY: &str = "wrapper.for.nullables";

pub fn keys() -> Vec<Key> {
    let flag = |name, default: bool, about| Key::new(name, KeyType::Boolean, about).default(default);
    let optional = "Unset, an optional field is written as optional. True also reads any other field as required. \
                    False writes a null as zero.";
    vec![
        Key::new(OPTIONAL_KEY, KeyType::Boolean, optional),
        flag(WRAPPER_KEY, false, "Whether an optional field is one of Google's wrapper messages."),
        flag("connect.meta.data", true, "Whether the whole Connect schema goes into an option of the message."),
        flag("enhanced.protobuf.schema.support", false, "Whether structs and enums are read with their full names."),
        flag("int.for.enums", false, "Whether an enum is read as its number."),
        flag("generate.index.for.unions", true, "Whether the field for a oneof has its index after its name."),
        flag("ignore.default.for.nullables", true, "Whether a null field stays null although it has a default."),
        flag(REPLACE_NULL_KEY, false, "True means the same as ignore.default.for.nullables=false."),
        flag(NANOSECONDS_KEY, false, "Whether timestamps and times are read as nanoseconds, in Debezium's types."),
    ]
}

/// Confluent's keys that Ferrule lacks, each with its harmless value.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("flatten.unions", "false"),
    ("generate.index.for.structs", "true"),
    ("generate.struct.for.nulls", "false"),
    ("wrapper.for.raw.primitives", "true"),
];

/// How a field that may be null is declared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nulls {
    Optional,
    Wrapped,
    /// It is declared as any other field, and a null becomes zero. This is Confluent's default.
    Zero,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub nulls: Nulls,
    /// Whether a field that cannot be null is read as required. Confluent's default makes every field optional.
    pub reads_required: bool,
    pub metadata: bool,
    pub full_names: bool,
    pub enums_as_numbers: bool,
    pub numbered_unions: bool,
    pub fills_defaults: bool,
    pub nanoseconds: bool,
}

impl Options {
    pub fn new(config: &Config) -> Result<Self, Error> {
        refuse_unsupported(config, &UNSUPPORTED)?;
        let optional = config.optional(OPTIONAL_KEY)?;
        let nulls = match optional {
            _ if config.get(WRAPPER_KEY)? => Nulls::Wrapped,
            Some(false) => Nulls::Zero,
            _ => Nulls::Optional,
        };
        Ok(Self {
            nulls,
            reads_required: nulls == Nulls::Wrapped || optional == Some(true),
            metadata: config.get("connect.meta.data")?,
            full_names: config.get("enhanced.protobuf.schema.support")?,
            enums_as_numbers: config.get("int.for.enums")?,
            numbered_unions: config.get("generate.index.for.unions")?,
            fills_defaults: config.get(REPLACE_NULL_KEY)? || !config.get::<bool>("ignore.default.for.nullables")?,
            nanoseconds: config.get(NANOSECONDS_KEY)?,
        })
    }
}
