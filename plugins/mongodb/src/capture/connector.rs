//! The connector class.

use ferrule_lib_capture_driver::{Connector, Database};
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;

use super::offset::Offset;
use super::settings::{CAPTURE_MODE, CaptureSettings, LISTS, Oversize, URL};
use super::task::{Task, new_queue};
use super::{catalogue, pipeline};
use crate::client::Connection;

/// A warning names at most this many collections.
const MAX_NAMED: usize = 20;

pub struct MongoDbConnector;

fn check_server(settings: &CaptureSettings) -> Result<()> {
    let mut connection = settings.endpoint.connect()?;
    catalogue::cluster_time(&mut connection)?;
    pipeline::end_of_stream(settings, &mut connection).map(drop)
}

fn warnings(settings: &CaptureSettings, connection: &mut Connection) -> Result<Vec<Problem>> {
    let mut warnings = Vec::from_iter(connection.ungranted_members(URL));
    let mut warn = |key: &str, mut names: Vec<String>, text: &str| {
        names.truncate(MAX_NAMED);
        warnings.extend((!names.is_empty()).then(|| Problem::new(key, format!("{}: {text}", names.join(", ")))));
    };
    let listed = catalogue::captured(settings, connection)?;
    let views = listed.iter().filter(|listed| listed.is_view).map(|listed| listed.namespace.clone());
    warn(LISTS[2], views.collect(), "a view or a time series has no change stream, so only snapshots read it");
    if settings.has_pre_images || settings.full_document == Some("whenAvailable") {
        let lacking = catalogue::without_images(settings, connection).unwrap_or_default();
        warn(
            CAPTURE_MODE,
            lacking,
            "the server keeps no images, so events will lack them. Turn on changeStreamPreAndPostImages with collMod",
        );
    }
    if listed.is_empty() {
        warnings.push(Problem::new(
            LISTS[2],
            "No collection is captured yet. A pattern must match the whole of DATABASE.COLLECTION",
        ));
    }
    Ok(warnings)
}

impl Plugin for MongoDbConnector {
    const CLASS: &str = "io.debezium.connector.mongodb.MongoDbConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        CaptureSettings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let checked = CaptureSettings::new(config)
            .and_then(|settings| check_server(&settings).map_err(|error| Problem::new(URL, error.message)));
        Vec::from_iter(checked.err())
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        let Ok(settings) = CaptureSettings::new(config) else { return Vec::new() };
        let Ok(mut connection) = settings.endpoint.connect() else { return Vec::new() };
        warnings(&settings, &mut connection).unwrap_or_default()
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        let settings = CaptureSettings::new(config)?;
        let mut notes = settings.rules.version_differences(version);
        if settings.rules.is_strict {
            notes.push(
                "NaN and infinity are valid JSON, text that is not UTF-8 stops the task, collections that would share a topic get \
                 one each, and a collection that is renamed to a captured name gets a snapshot. For Debezium's behaviour, set \
                 errors.strict=false"
                    .into(),
            );
        }
        if settings.oversize == Oversize::SplitIfPossible {
            notes.push("an event of over 16 MB is sent. To stop at it, set cursor.oversize.handling.mode=fail".into());
        }
        Ok(notes)
    }

    fn hand_back(config: &Config) -> Result<HandBackPlan> {
        if let Some(stored) = position(&Task::partition(&CaptureSettings::new(config)?.rules.prefix))? {
            let mut queue = new_queue();
            queue.restore(&stored)?;
            if Offset::parse(&stored.offset)?.is_in_snapshot || !queue.is_empty() {
                return Err(Error::bad_config("a snapshot is not complete. Let it finish first"));
            }
        }
        Ok(HandBackPlan::default())
    }
}

impl Connector for MongoDbConnector {
    type Database = Task;

    fn start(config: &Config) -> Result<Task> {
        Task::start(config)
    }

    fn check_offset(offset: &Json) -> Result<()> {
        Offset::parse(offset).map(drop)
    }

    /// Older releases of Debezium also name the replica set.
    fn is_own_partition(partition: &Json, own: &Json) -> bool {
        partition["server_id"] == own["server_id"]
    }
}
