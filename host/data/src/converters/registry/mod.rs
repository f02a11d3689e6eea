//! What the formats with a schema registry share: its keys, its requests, and the framing of a message.
//!
//! Requests are data here, and the worker sends them. A lookup whose response is not there yet notes its request and
//! fails, and is made again once the worker has responded.

pub mod apicurio;
mod cache;
pub mod confluent;
mod converter;
mod framing;
mod lookups;
mod settings;

use std::time::Instant;

use ferrule_model::config::{Config, Settings};
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{DataError, Error};

pub(super) use self::converter::{Format, OwnSchema, RegistryConverter};
pub(super) use self::framing::Framing;
use self::lookups::Lookups;
pub use self::lookups::{RegistryRequest, RegistryResponse};
pub use self::settings::Api;
use self::settings::{IdKind, RegistrySettings, Subject, WriterSchema};
use super::converter::{RecordPart, TYPE_KEY, type_key};

/// One converter's view of its registry.
pub struct SchemaRegistry {
    settings: RegistrySettings,
    lookups: Lookups,
    /// When the responses were last forgotten.
    since: Instant,
}

impl SchemaRegistry {
    /// `options` are those of a plugin that converts `part`, and have Confluent's keys among them.
    pub fn for_plugin(part: RecordPart, mut options: Settings) -> Result<Self, Error> {
        options.insert(TYPE_KEY.into(), part.name().into());
        let mut keys = confluent::keys();
        keys.push(type_key());
        Self::confluent(&Config::new(&keys, options)?)
    }

    pub(super) fn confluent(config: &Config) -> Result<Self, Error> {
        confluent::settings(config).map(Self::new)
    }

    pub(super) fn apicurio(config: &Config) -> Result<Self, Error> {
        apicurio::settings(config).map(Self::new)
    }

    fn new(settings: RegistrySettings) -> Self {
        Self { settings, lookups: Lookups::default(), since: Instant::now() }
    }

    pub fn api(&self) -> Api {
        self.settings.api
    }

    /// Gives the converter's options, among which the worker finds how to reach the registry.
    pub fn options(&self) -> &Config {
        &self.settings.options
    }

    /// Returns the length of an id that follows a message's first byte.
    pub(super) fn id_bytes(&self) -> usize {
        match self.settings.framing {
            Framing::Binary { id_bytes, headers: None } => id_bytes,
            _ => 0,
        }
    }

    pub fn take_request(&mut self) -> Option<RegistryRequest> {
        self.lookups.take_request()
    }

    pub fn respond(&mut self, request: RegistryRequest, response: RegistryResponse) {
        self.lookups.respond(request, response);
    }

    pub fn forget_responses(&mut self) {
        self.lookups = Lookups::default();
        self.since = Instant::now();
    }

    /// For a caller that keeps no schemas of its own. This keeps the responses that still hold for the next batch.
    pub fn forget_stale_responses(&mut self) {
        let is_too_old = self.settings.latest_ttl.is_some_and(|limit| self.since.elapsed() > limit);
        if is_too_old || self.lookups.is_full() {
            self.forget_responses();
        }
        self.lookups.forget_refusals();
    }

    /// If so, a record that does not fit may fit a version that has been registered since.
    pub fn writes_latest(&self) -> bool {
        matches!(self.settings.writer_schema, WriterSchema::Latest)
    }

    /// Returns the schema to write a value under, given the value's own.
    pub fn writer_schema(
        &mut self,
        topic: &str,
        record_name: Option<&str>,
        format: &str,
        text: &str,
    ) -> Result<RegisteredSchema, DataError> {
        let subject = self.settings.subject(topic, record_name);
        let subject = subject.ok_or_else(|| DataError::new("this subject name strategy needs a struct with a name"))?;
        let register = match &self.settings.writer_schema {
            WriterSchema::Own { register } => *register,
            WriterSchema::Id(id) => return self.by_id(*id),
            WriterSchema::Latest => return self.version(&subject, None),
            WriterSchema::Version(version) => return self.version(&subject, Some(&version.clone())),
        };
        let own = RegisteredSchema { format: format.into(), text: text.into(), ..RegisteredSchema::default() };
        let id = match self.settings.api {
            Api::Confluent => confluent::id_of(&mut self.lookups, &self.settings, &subject, &own, register)?,
            Api::Apicurio => apicurio::id_of(&mut self.lookups, &self.settings, &subject, &own, register)?,
        };
        Ok(RegisteredSchema { id, ..own })
    }

    pub fn by_id(&mut self, id: i64) -> Result<RegisteredSchema, DataError> {
        self.by_id_of_kind(self.settings.id_kind, id)
    }

    fn by_id_of_kind(&mut self, kind: IdKind, id: i64) -> Result<RegisteredSchema, DataError> {
        match self.settings.api {
            Api::Confluent => confluent::by_id(&mut self.lookups, id),
            Api::Apicurio => apicurio::by_id(&mut self.lookups, kind, id),
        }
    }

    /// With no version, this returns the latest.
    fn version(&mut self, subject: &Subject, version: Option<&str>) -> Result<RegisteredSchema, DataError> {
        match self.settings.api {
            Api::Confluent => confluent::latest(&mut self.lookups, subject),
            Api::Apicurio => apicurio::version(&mut self.lookups, self.settings.id_kind, subject, version),
        }
    }

    /// Returns the subject's latest schema, if values are to be read under that and it is not the one with this id.
    pub fn newer_reader_schema(
        &mut self,
        topic: &str,
        record_name: Option<&str>,
        id: i64,
    ) -> Result<Option<RegisteredSchema>, DataError> {
        let subject = self.settings.subject(topic, record_name).filter(|_| self.settings.reads_latest);
        let latest = subject.map(|subject| self.version(&subject, None)).transpose()?;
        Ok(latest.filter(|latest| latest.id != id))
    }

    /// Returns `None` if the subject does not have the schema, as when the topic is a copy of another.
    pub fn version_of(
        &mut self,
        topic: &str,
        record_name: Option<&str>,
        schema: &RegisteredSchema,
    ) -> Result<Option<i32>, DataError> {
        match self.settings.subject(topic, record_name) {
            _ if schema.version.is_some() => Ok(schema.version),
            Some(subject) if self.settings.api == Api::Confluent => {
                confluent::version_of(&mut self.lookups, &subject, schema.id)
            }
            _ => Ok(None),
        }
    }

    /// Returns the schema to give a value that was written under `id`, with its version.
    pub fn reader_schema(
        &mut self,
        topic: &str,
        record_name: Option<&str>,
        id: i64,
    ) -> Result<RegisteredSchema, DataError> {
        let schema = match self.newer_reader_schema(topic, record_name, id)? {
            Some(latest) => latest,
            None => self.by_id(id)?,
        };
        Ok(RegisteredSchema { version: self.version_of(topic, record_name, &schema)?, ..schema })
    }
}
