//! The sink task.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_lib_common::repeats::with_repeats;
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

use super::ids::Origin;
use super::mapping::{Mapping, Namespace};
use super::settings::{self, URI};
use super::writer::{Statement, Writer};

/// Past this many, the topics' keys are read again.
const MAX_KNOWN_TOPICS: usize = 10_000;

pub struct MongoSink {
    config: Config,
    group: String,
    mappings: BTreeMap<String, Rc<Mapping>>,
    writer: Writer,
    batches: u64,
}

fn check(config: &Config) -> Result<(), Problem> {
    settings::endpoint(config)?;
    let mut topics = settings::overridden_topics(config)?;
    topics.extend(config.list("topics"));
    if topics.is_empty() || config.given("database").is_some() {
        topics.push(String::new());
    }
    topics.iter().try_for_each(|topic| Mapping::new(&settings::of_topic(config, topic)?, topic).map(drop))
}

impl Plugin for MongoSink {
    const CLASS: &str = "com.mongodb.kafka.connect.MongoSinkConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(check(config).err())
    }

    /// A server that is down does not keep a sink from being created, so a refused login is only a warning.
    fn warnings(config: &Config) -> Vec<Problem> {
        let Ok(endpoint) = settings::endpoint(config) else { return Vec::new() };
        Vec::from_iter(match endpoint.connect() {
            Ok(mut connection) => connection.ungranted_members(URI),
            Err(failure) => Some(Problem::new(URI, format!("The sink cannot connect now. {}", failure.error))),
        })
    }

    fn differences(config: &Config, _: Option<&str>) -> Result<Vec<String>> {
        let mut notes = vec![
            "a made-up _id follows from the record, so reading a topic again replaces its documents".to_owned(),
            "a write waits for a majority of members. To change that, set w in connection.uri".to_owned(),
        ];
        if config.is_strict() {
            notes.push("a null stays null. To put the field's default in its place, set errors.strict=false".into());
        }
        Ok(notes)
    }
}

impl MongoSink {
    fn mapping(&mut self, topic: &str) -> Result<Rc<Mapping>> {
        if !self.mappings.contains_key(topic) {
            if self.mappings.len() >= MAX_KNOWN_TOPICS {
                self.mappings.clear();
            }
            self.mappings.insert(topic.into(), Mapping::new(&settings::of_topic(&self.config, topic)?, topic)?.into());
        }
        Ok(self.mappings[topic].clone())
    }
}

impl Sink for MongoSink {
    fn start(config: &Config, group: &str) -> Result<Self> {
        let writer = Writer::connect(settings::endpoint(config)?)?;
        Ok(Self { config: config.clone(), group: group.into(), mappings: BTreeMap::new(), writer, batches: 0 })
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        let mut collections = BTreeMap::<Namespace, (Rc<Mapping>, Vec<Statement<'_>>)>::new();
        for (record, repeat) in with_repeats(batch) {
            let mapping = self.mapping(record.topic())?;
            let mapped =
                mapping.writes(Origin { record, group: &self.group, repeat }).and_then(|(namespace, writes)| {
                    Ok((
                        namespace,
                        writes.into_iter().map(|write| Statement::new(record, write)).collect::<Result<Vec<_>>>()?,
                    ))
                });
            match mapped {
                Ok((namespace, statements)) => {
                    collections.entry(namespace).or_insert((mapping, Vec::new())).1.extend(statements)
                }
                Err(error) => record.reject(error),
            }
        }
        for (namespace, (mapping, statements)) in &collections {
            self.writer.write(namespace, mapping, statements)?;
        }
        self.batches += 1;
        if self.batches.checked_rem(self.config.get("rate.limiting.every.n")?) == Some(0) {
            runtime::wait(self.config.duration("rate.limiting.timeout"));
        }
        Ok(())
    }

    /// Nothing is buffered, since `put` returns only once the server has confirmed its writes.
    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Ok(current)
    }

    fn alter_offsets(_: &Config, _: &OffsetChanges) -> Result<bool> {
        Ok(true)
    }
}
