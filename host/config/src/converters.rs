//! The converter that a config names for keys, values or headers, with its options.

use ferrule_data::converters::{AVRO, ConfiguredConverter, ConverterClass, RecordPart};
use ferrule_model::config::{Problem, Settings, with_prefix};
use ferrule_model::{Alterations, Error};

use crate::built_in;
use crate::registry::RegistryConfig;

/// Gives `key.converter`, `value.converter` or `header.converter`.
pub fn converter_key(part: RecordPart) -> String {
    format!("{}.converter", part.name())
}

pub struct ConverterConfig {
    part: RecordPart,
    pub class: &'static ConverterClass,
    /// The options' keys have no prefix.
    pub options: Settings,
}

impl ConverterConfig {
    /// `settings` must name a converter for `part`.
    pub(crate) fn new(part: RecordPart, settings: &Settings) -> Result<Self, Problem> {
        let key = converter_key(part);
        let name = &settings[&key];
        let class = built_in::find_converter(name, Some(part)).ok_or_else(|| built_in::no_such_class(&key, name))?;
        let mut options = with_prefix(settings, &format!("{key}."));
        if let Some(range) = options.remove("plugin.version") {
            built_in::check_version(class.name, &range)
                .map_err(|message| Problem::new(format!("{key}.plugin.version"), message))?;
        }
        Ok(Self { part, class, options })
    }

    /// Of the connector's config, only `errors.strict` is read.
    pub(crate) fn build(self, connector: &Settings) -> Result<ConfiguredConverter, Error> {
        let built = self.class.configure(self.part, self.options, Alterations::of(connector).is_strict());
        built.map_err(|error| Error::bad_config(format!("{}: {error}", converter_key(self.part))))
    }

    /// Returns `None` for a converter that needs no Schema Registry.
    pub fn registry(&self) -> Result<Option<RegistryConfig>, Error> {
        if self.class.name != AVRO.name {
            return Ok(None);
        }
        match RegistryConfig::new(&self.options) {
            Ok(registry) => Ok(Some(registry)),
            Err(reason) => Err(Error::bad_config(format!("{}: {reason}", converter_key(self.part)))),
        }
    }
}
