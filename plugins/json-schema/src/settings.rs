//! The converter's own keys. The worker reads those for the registry.

use ferrule_lib_common::settings::{ConfigExt, choice, flag};
use ferrule_sdk::model::Alterations;
use ferrule_sdk::model::json::Writer;
use ferrule_sdk::prelude::*;

pub const DECIMAL_FORMAT: &str = "decimal.format";
pub const OPTIONAL_UNLESS_REQUIRED: &str = "use.optional.for.nonrequired";
pub const IGNORE_DEFAULTS: &str = "ignore.default.for.nullables";
pub const VALIDATE: &str = "json.fail.invalid.schema";
const REPLACE_NULL: &str = "replace.null.with.default";
const METADATA: &str = "connect.meta.data";
const OPEN_OBJECTS: &str = "object.additional.properties";

/// Confluent's keys that would change the bytes or the schemas, each with its harmless value.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("generalized.sum.type.support", "false"),
    ("flatten.singleton.unions", "false"),
    ("json.indent.output", "false"),
    ("json.default.property.inclusion", "ALWAYS"),
];

#[derive(Clone, Copy)]
pub struct Settings {
    pub writer: Writer,
    pub alterations: Alterations,
    pub has_metadata: bool,
    pub has_open_objects: bool,
    pub is_optional_unless_required: bool,
    pub validates: bool,
}

impl Settings {
    pub fn keys() -> Vec<Key> {
        vec![
            choice(DECIMAL_FORMAT, &["NUMERIC", "BASE64"], "Whether decimals are written as numbers or in base64."),
            flag(OPTIONAL_UNLESS_REQUIRED, true, "Whether a property that is not required is an optional field."),
            flag(IGNORE_DEFAULTS, true, "Whether a null field stays null although it has a default."),
            flag(REPLACE_NULL, false, "True means the same as ignore.default.for.nullables=false."),
            flag(METADATA, true, "Whether Connect's names, versions and parameters go into the schemas."),
            flag(OPEN_OBJECTS, true, "Whether the schema of a struct allows further properties."),
            flag(VALIDATE, false, "Whether a value that does not fit its schema is a bad record in any case."),
        ]
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        for (key, harmless) in UNSUPPORTED {
            if config.given(key).is_some() && !config.is(key, harmless) {
                return Err(Problem::new(key, format!("{key} is not supported by this converter. Remove it")));
            }
        }
        Ok(Self {
            writer: Writer {
                numeric_decimals: config.is(DECIMAL_FORMAT, "NUMERIC"),
                replace_null_with_default: config.is_on(REPLACE_NULL) || !config.is_on(IGNORE_DEFAULTS),
            },
            alterations: Alterations::new(config.is_strict() || config.is_on(VALIDATE)),
            has_metadata: config.is_on(METADATA),
            has_open_objects: config.is_on(OPEN_OBJECTS),
            is_optional_unless_required: config.is_on(OPTIONAL_UNLESS_REQUIRED),
            validates: config.is_on(VALIDATE),
        })
    }
}
