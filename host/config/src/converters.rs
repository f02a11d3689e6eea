//! The converter that a config names for keys, values or headers, with its options.

use ferrule_credentials::Certificates;
use ferrule_data::converters::registry::SchemaRegistry;
use ferrule_data::converters::{ConfiguredConverter, ConverterClass, RecordPart};
use ferrule_model::config::{Problem, Settings, trim, with_prefix};
use ferrule_model::{Alterations, Error};

use crate::registry::RegistryConfig;
use crate::{built_in, class_names};

/// Gives `key.converter`, `value.converter` or `header.converter`.
pub fn converter_key(part: RecordPart) -> String {
    format!("{}.converter", part.name())
}

pub struct ConverterConfig {
    pub part: RecordPart,
    /// The name is as it was written, unless the options show which class a short one means.
    pub name: String,
    /// This is `None` if only a plugin can have the name.
    pub built_in: Option<&'static ConverterClass>,
    pub version_range: String,
    /// The options' keys have no prefix.
    pub options: Settings,
}

impl ConverterConfig {
    /// `settings` must name a converter for `part`.
    pub(crate) fn new(part: RecordPart, settings: &Settings) -> Result<Self, Problem> {
        let key = converter_key(part);
        let mut options = with_prefix(settings, &format!("{key}."));
        let version_range = options.remove("plugin.version").unwrap_or_default();
        let name = class_names::intended(trim(&settings[&key]), |key| options.contains_key(key));
        let built_in = built_in::find_converter(name, Some(part));
        match built_in {
            Some(class) => built_in::check_version(class.name, &version_range)
                .map_err(|message| Problem::new(format!("{key}.plugin.version"), message))?,
            None if part == RecordPart::Header => {
                return Err(class_names::no_such_class(&key, name, built_in::converter_names(part)));
            }
            None => {}
        }
        Ok(Self { part, name: name.into(), built_in, version_range, options })
    }

    fn error(&self, reason: impl std::fmt::Display) -> Error {
        Error::bad_config(format!("{}: {reason}", converter_key(self.part)))
    }

    /// Of the connector's config, only `errors.strict` is read.
    pub fn build(&self, connector: &Settings) -> Result<ConfiguredConverter, Error> {
        let Some(class) = self.built_in else { return Ok(ConfiguredConverter::for_plugin(self.part)) };
        let built = class.configure(self.part, self.options.clone(), Alterations::of(connector).is_strict());
        built.map_err(|error| self.error(error))
    }

    /// Checks the options of a built-in converter, and reads the key stores that they name.
    pub fn check(&self) -> Result<(), Error> {
        self.build(&Settings::new())?.registry().map_or(Ok(()), |registry| self.check_registry(registry))
    }

    pub fn check_registry(&self, registry: &SchemaRegistry) -> Result<(), Error> {
        let config = RegistryConfig::new(registry).map_err(|reason| self.error(reason))?;
        Certificates::load(&config.tls).map(drop).map_err(|problem| self.error(problem.message))
    }
}
