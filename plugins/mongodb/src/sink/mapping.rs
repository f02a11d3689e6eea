//! Turns the records of one topic into writes.

use ferrule_lib_bson::{Bson, Document};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

use super::documents::Documents;
use super::handlers::Handler;
use super::ids::{IdStrategy, Origin, Part};
use super::processors::{self, Processor};
use super::settings::{class, unknown_class};
use super::strategies::Strategies;
use super::writes::Write;

const MAPPER: &str = "namespace.mapper";

/// A database, and a collection in it.
pub type Namespace = (String, String);

/// The name of a database or a collection.
struct Name {
    default: String,
    field: Option<(Part, String)>,
    needs_field: bool,
}

pub struct Mapping {
    database: Name,
    collection: Name,
    handler: Option<Handler>,
    ids: IdStrategy,
    processors: Vec<Processor>,
    strategies: Strategies,
    fills_defaults: bool,
    pub max_batch_size: usize,
    /// The options with which a missing collection is created as a time series.
    pub time_series: Option<Document>,
}

impl Name {
    fn read(config: &Config, what: &str, default: &str) -> Result<Self, Problem> {
        let field = |part: Part| Some((part, config.given(&format!("{MAPPER}.{}.{what}.field", part.name()))?.into()));
        let field = match (class(config, MAPPER), field(Part::Key), field(Part::Value)) {
            ("DefaultNamespaceMapper", ..) => None,
            ("FieldPathNamespaceMapper", Some(_), Some(_)) => {
                return Err(Problem::new(MAPPER, format!("Take the {what} from either the key or the value")));
            }
            ("FieldPathNamespaceMapper", in_key, in_value) => in_key.or(in_value),
            (other, ..) => return Err(unknown_class(MAPPER, other)),
        };
        Ok(Self { default: default.into(), field, needs_field: config.is_on(&format!("{MAPPER}.error.if.invalid")) })
    }

    fn of(&self, documents: &Documents) -> Result<String> {
        let Some((part, path)) = &self.field else { return Ok(self.default.clone()) };
        let document = part.of(documents)?;
        let nested = || {
            let (parents, name) = path.rsplit_once('.')?;
            parents
                .split('.')
                .try_fold(document?, |document, name| document.get(name).and_then(Bson::as_document))?
                .text(name)
        };
        match document.and_then(|document| document.text(path)).or_else(nested) {
            Some(name) => Ok(name.into()),
            None if self.needs_field => Err(Error::bad_record(format!("the {} has no text in {path}", part.name()))),
            None => Ok(self.default.clone()),
        }
    }
}

fn time_series(config: &Config) -> Option<Document> {
    let mut series = Document::of("timeField", config.given("timeseries.timefield")?);
    series.extend(config.given("timeseries.metafield").map(|field| ("metaField".into(), field.into())));
    series.extend(
        config
            .given("timeseries.granularity")
            .map(|unit| ("granularity".into(), unit.to_ascii_lowercase().as_str().into())),
    );
    let mut options = Document::of("timeseries", series);
    let expiry = config.get::<i64>("timeseries.expire.after.seconds").ok().filter(|seconds| *seconds > 0);
    options.extend(expiry.map(|seconds| ("expireAfterSeconds".into(), seconds.into())));
    Some(options)
}

impl Mapping {
    /// `config` has the topic's own keys in place.
    pub fn new(config: &Config, topic: &str) -> Result<Self, Problem> {
        let database = config
            .given("database")
            .ok_or_else(|| Problem::new("database", "Set database, which names where to write"))?;
        let ids = IdStrategy::read(config)?;
        Ok(Self {
            database: Name::read(config, "database", database)?,
            collection: Name::read(config, "collection", config.given("collection").unwrap_or(topic))?,
            handler: Handler::read(config)?,
            processors: processors::read(config)?,
            strategies: Strategies::read(config, &ids)?,
            ids,
            fills_defaults: !config.is_strict(),
            max_batch_size: config.get("max.batch.size").ok().filter(|size| *size > 0).unwrap_or(usize::MAX),
            time_series: time_series(config),
        })
    }

    pub fn writes(&self, origin: Origin<'_>) -> Result<(Namespace, Vec<Write>)> {
        let mut documents = Documents::of(*origin.record, self.fills_defaults)?;
        let namespace = (self.database.of(&documents)?, self.collection.of(&documents)?);
        // A record must not reach the users, the roles or the oplog.
        let is_internal =
            matches!(namespace.0.as_str(), "admin" | "config" | "local") && namespace.0 != self.database.default;
        if is_internal || namespace.1.starts_with("system.") {
            return Err(Error::bad_record("the record names a database or a collection that is MongoDB's own"));
        }
        if let Some(handler) = &self.handler {
            return Ok((namespace, handler.writes(documents, origin)?));
        }
        self.processors.iter().try_for_each(|processor| processor.apply(&mut documents, &self.ids, origin))?;
        Ok((namespace, vec![self.strategies.write(documents, &self.ids, origin)?]))
    }
}
