//! The keys of Debezium 1.x, and what its consumers see change.

use ferrule_lib_common::old_keys::{self, OldKey};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::is_before;
use ferrule_sdk::prelude::*;

use super::keys::{HEARTBEAT_PREFIX, TOPIC_PREFIX};

const SERVER_NAME: &str = "database.server.name";
const OLD_HISTORY: &str = "database.history";
const HISTORY: &str = "schema.history.internal";
const SCHEMA_NAMES: &str = "schema.name.adjustment.mode";

fn old_keys(settings: &Settings) -> Vec<OldKey> {
    let mut keys = vec![
        OldKey::renamed(SERVER_NAME, TOPIC_PREFIX),
        OldKey::renamed("heartbeat.topics.prefix", HEARTBEAT_PREFIX),
        OldKey::renamed("toasted.value.placeholder", "unavailable.value.placeholder"),
        OldKey::renamed("event.deserialization.failure.handling.mode", "event.processing.failure.handling.mode"),
        OldKey::translated("sanitize.field.names", "field.name.adjustment.mode", |value, _| {
            choose(value, [("true", "avro"), ("false", "none")])
        }),
        OldKey::translated("truncate.handling.mode", "skipped.operations", |value, _| {
            choose(value, [("include", "none"), ("skip", "t")])
        }),
        OldKey::translated("transaction.topic", "topic.transaction", end_of_transaction_topic),
        OldKey::translated(OLD_HISTORY, HISTORY, |class, _| {
            Ok(Some(class.replace("DatabaseHistory", "SchemaHistory")))
        }),
    ];
    for subject in ["database", "schema", "table", "column"] {
        keys.push(OldKey::filter(&format!("{subject}.whitelist"), &format!("{subject}.include.list")));
        keys.push(OldKey::filter(&format!("{subject}.blacklist"), &format!("{subject}.exclude.list")));
    }
    for old in settings.keys() {
        if let Some(rest) = old.strip_prefix(OLD_HISTORY).filter(|rest| rest.starts_with('.')) {
            keys.push(OldKey::renamed(old, &format!("{HISTORY}{}", rest.replace(".monitored.", ".captured."))));
        }
    }
    keys
}

fn choose(value: &str, choices: [(&str, &str); 2]) -> Result<Option<String>, String> {
    match choices.iter().find(|(old, _)| old.eq_ignore_ascii_case(value)) {
        Some((_, new)) => Ok(Some((*new).into())),
        None => Err(format!("Use {} or {}", choices[0].0, choices[1].0)),
    }
}

/// The old key names the whole topic, and the new one only what follows the prefix.
fn end_of_transaction_topic(topic: &str, settings: &Settings) -> Result<Option<String>, String> {
    let prefix = settings.get(TOPIC_PREFIX).map_or("", |prefix| prefix.trim());
    let topic = topic.replace("${database.server.name}", prefix);
    match topic.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')) {
        Some(end) => Ok(Some(end.into())),
        None => {
            Err("The name must start with the server's name and a dot. To rename the topic, use RegexRouter".into())
        }
    }
}

/// Whether the key is one of Debezium 1.x that only looks like a parameter of the JDBC driver.
pub fn is_old_key(key: &str) -> bool {
    key.starts_with(OLD_HISTORY) || [SERVER_NAME, "database.whitelist", "database.blacklist"].contains(&key)
}

pub fn honour(settings: &mut Settings) -> Result<()> {
    // Debezium 1.x made its schemas' names valid for Avro by default, and a registry refuses a changed name.
    if settings.contains_key(SERVER_NAME) && !settings.contains_key(TOPIC_PREFIX) {
        settings.entry(SCHEMA_NAMES.into()).or_insert_with(|| "avro".into());
    }
    old_keys::honour(&old_keys(settings), settings)
}

pub fn notes(config: &Config) -> Vec<Problem> {
    old_keys::notes(&old_keys(config.settings()), config)
}

/// Without a version, a config that has the old name of the topic prefix is taken for one of 1.x.
pub fn differences(config: &Config, version: Option<&str>) -> Vec<String> {
    let is_version_1 = version.map_or(config.given(SERVER_NAME).is_some(), |_| is_before(version, [2, 0]));
    if !is_version_1 {
        let mut keys = old_keys(config.settings());
        keys.retain(|key| !key.old.starts_with(OLD_HISTORY) && key.old != SERVER_NAME);
        return old_keys::counting_again(&keys, config);
    }
    let mut notes = vec![
        "the envelope and its source block gain ts_us and ts_ns, so a registry gets a new version of each value's schema",
        "the schemas of the envelope, its blocks and the heartbeats gain a version",
        "the schema of the envelope's transaction field is named event.block. An Avro registry may refuse the new name, \
         unless the subject's compatibility is NONE for that one version",
    ];
    if config.is("field.name.adjustment.mode", "none") {
        notes.push(
            "Debezium 1.x made field names valid for Avro whenever an Avro converter was in use. To keep that, set \
             field.name.adjustment.mode=avro",
        );
    }
    notes.into_iter().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn honoured(pairs: &[(&str, &str)]) -> Result<Config> {
        let mut settings = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        honour(&mut settings)?;
        Config::new(&[], settings)
    }

    #[test]
    fn each_old_key_sets_its_successor_and_gets_one_note() {
        let cases = [
            (SERVER_NAME, "shop", TOPIC_PREFIX, "shop"),
            ("table.whitelist", "a.b", "table.include.list", "a.b"),
            ("column.blacklist", "a.b.c", "column.exclude.list", "a.b.c"),
            ("database.history.kafka.topic", "h", "schema.history.internal.kafka.topic", "h"),
            ("sanitize.field.names", "TRUE", "field.name.adjustment.mode", "avro"),
            ("truncate.handling.mode", "skip", "skipped.operations", "t"),
            ("transaction.topic", "${database.server.name}.tx", "topic.transaction", "tx"),
        ];
        let config = honoured(&cases.map(|(old, value, ..)| (old, value))).unwrap();
        let notes = notes(&config);
        assert_eq!(notes.len(), cases.len());
        for (old, _, new, value) in cases {
            assert_eq!(config.text(new), Some(value));
            assert!(notes.iter().any(|note| note.key == old && note.message.contains(&format!("read as {new}"))));
        }
        assert_eq!(config.text(SCHEMA_NAMES), Some("avro"));
    }

    #[test]
    fn a_successor_wins_unless_a_filter_would_be_lost() {
        let config = honoured(&[(SERVER_NAME, "old"), (TOPIC_PREFIX, "new")]).unwrap();
        assert_eq!((config.text(TOPIC_PREFIX), config.text(SCHEMA_NAMES)), (Some("new"), None));
        assert!(notes(&config)[0].message.contains("has no effect"));
        assert!(honoured(&[("table.blacklist", "a.b"), ("table.exclude.list", "a.b")]).is_ok());
        assert!(honoured(&[("table.blacklist", "a.b"), ("table.exclude.list", "a.c")]).is_err());
    }
}
