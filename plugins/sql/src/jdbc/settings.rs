//! What a JDBC sink's config says about rows.

use ferrule_lib_common::settings::{ConfigExt, choice, flag};
use ferrule_lib_common::values::{Members, plain_text};
use ferrule_lib_events::Placeholder;
use ferrule_lib_sql::SqlResult;
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;
use jiff::tz::TimeZone;

use crate::model::{Flavour, Operation};

pub const EXACTLY_ONCE: &str = "exactly.once.enabled";
const INSERT_MODE: &str = "insert.mode";

pub fn exactly_once_key() -> Key {
    flag(EXACTLY_ONCE, false, "Whether positions are stored with the rows, so that no record is written twice.")
}

pub fn insert_mode_key() -> Key {
    let about = "How a row is written. Only upsert and update are safe to repeat.";
    choice(INSERT_MODE, &["insert", "upsert", "update"], about)
}

pub fn insert_mode(config: &Config) -> Operation {
    match config.text(INSERT_MODE).unwrap_or_default().to_ascii_lowercase().as_str() {
        "upsert" => Operation::Upsert,
        "update" => Operation::Update,
        _ => Operation::Insert,
    }
}

/// The problem with a key that the Java sink would hand to its driver.
pub fn unsupported_key(key: &str) -> Problem {
    Problem::new(key, format!("{key} is not supported. A driver's parameters go into connection.url"))
}

/// Describes what both JDBC sinks do differently by default. `removal_keys` are the keys for deletes and truncates.
pub fn strict_differences(config: &Config, removal_keys: &[&str]) -> Vec<String> {
    if !config.is_strict() {
        return Vec::new();
    }
    let values = "A value that its column would round, cut or reinterpret is a bad record, and so is a row that would \
                  overwrite one with another key. Schema evolution widens columns, and new tables get exact types and \
                  collations. Set errors.strict=false to let the database change such values";
    let unset = removal_keys.iter().filter(|key| config.given(key).is_none());
    let removals =
        unset.map(|key| format!("While {key} is unset, such a record is not skipped. Set {key}=false to skip it"));
    [values.into()].into_iter().chain(removals).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyMode {
    None,
    Kafka,
    RecordKey,
    RecordValue,
    RecordHeader,
}

impl KeyMode {
    pub fn named(mode: Option<&str>) -> Self {
        match mode.unwrap_or_default().to_ascii_lowercase().as_str() {
            "kafka" => Self::Kafka,
            "record_key" => Self::RecordKey,
            "record_value" => Self::RecordValue,
            "record_header" => Self::RecordHeader,
            _ => Self::None,
        }
    }
}

/// Each item is `FIELD` or `TOPIC:FIELD`.
pub struct FieldFilter {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl FieldFilter {
    pub fn keeps(&self, topic: &str, field: &str) -> bool {
        let names_field = |item: &String| item.split_once(':').map_or(item == field, |pair| pair == (topic, field));
        let is_for_topic = |item: &String| item.split_once(':').is_none_or(|(named, _)| named == topic);
        !self.exclude.iter().any(names_field)
            && (!self.include.iter().any(is_for_topic) || self.include.iter().any(names_field))
    }
}

/// What becomes of deletes, or of truncates. To apply one unasked could destroy an archive, and to skip it would leave
/// a copy wrong, so one is a bad record until the operator has chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Applied,
    Skipped,
    Undecided,
}

impl Removal {
    pub fn read(config: &Config, key: &str) -> Self {
        match config.given(key) {
            _ if config.is_on(key) => Self::Applied,
            None if config.is_strict() => Self::Undecided,
            _ => Self::Skipped,
        }
    }
}

pub struct JdbcSettings {
    pub flavour: Flavour,
    pub is_strict: bool,
    pub insert_mode: Operation,
    pub key_mode: KeyMode,
    pub key_fields: Vec<String>,
    /// With several topics, `key_fields` may list the key fields of all of them.
    pub has_one_topic: bool,
    pub deletes: Removal,
    pub truncates: Removal,
    pub creates_tables: bool,
    /// Whether missing columns are added and narrow ones widened.
    pub alters_tables: bool,
    /// A verification creates no table, whatever the config allows.
    pub is_read_only: bool,
    pub table_format: String,
    pub quotes_names: bool,
    pub filter: FieldFilter,
    pub zone: TimeZone,
    pub postgis_schema: String,
    /// Whether a change may replace an earlier one to its key.
    pub reduces: bool,
    /// Whether a null becomes its field's default although the field is optional.
    pub fills_defaults: bool,
    pub placeholder: Placeholder,
}

impl JdbcSettings {
    pub fn check(&self) -> Result<(), Problem> {
        let key_mode = if self.flavour == Flavour::Debezium { "primary.key.mode" } else { "pk.mode" };
        if self.deletes == Removal::Applied && self.key_mode != KeyMode::RecordKey {
            Err(Problem::new("delete.enabled", format!("delete.enabled needs {key_mode}=record_key")))
        } else if self.insert_mode != Operation::Insert && self.key_mode == KeyMode::None {
            Err(Problem::new(INSERT_MODE, format!("This insert.mode needs a key. Set {key_mode}")))
        } else if !self.filter.include.is_empty() && !self.filter.exclude.is_empty() {
            Err(Problem::new("field.exclude.list", "Set only one of field.include.list and field.exclude.list"))
        } else {
            Ok(())
        }
    }

    /// Unless the operator has chosen, a truncate is treated as deletes are. But a table that may hold the rows of other
    /// topics is never emptied unasked.
    pub fn truncate_removal(&self, record: SinkRecord<'_>) -> Removal {
        let has_own_table = self.table_format.contains("${topic}") && record.topic() == record.original_topic();
        match (self.truncates, self.deletes) {
            (Removal::Undecided, Removal::Applied) if !has_own_table => Removal::Undecided,
            (Removal::Undecided, deletes) => deletes,
            (chosen, _) => chosen,
        }
    }

    /// Returns the table's dotted name, or `None` if that needs a field of `source` which the record lacks.
    pub fn table_name(&self, topic: &str, envelope: Option<&Members<'_>>) -> SqlResult<Option<String>> {
        let keeps_dots = self.flavour == Flavour::Confluent;
        self.fill_table_format(topic, envelope, |value| if keeps_dots { value.into() } else { value.replace('.', "_") })
    }

    /// Returns the table's name before anything is lost from it. Two records have the same one only if the config asks
    /// for them to share a table.
    pub fn distinct_name(&self, topic: &str, envelope: Option<&Members<'_>>) -> SqlResult<Option<String>> {
        let has_several_variables = self.table_format.matches("${").nth(1).is_some();
        self.fill_table_format(topic, envelope, |value| {
            if has_several_variables { format!("{{{value}}}") } else { value.into() }
        })
    }

    fn fill_table_format(
        &self,
        topic: &str,
        envelope: Option<&Members<'_>>,
        show: impl Fn(&str) -> String,
    ) -> SqlResult<Option<String>> {
        let format = self.table_format.replace("${topic}", &show(topic));
        let mut pieces = format.split("${source.");
        let mut table = pieces.next().unwrap_or_default().to_owned();
        for (field, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or((piece, ""))) {
            let source = envelope.map(|envelope| Members::of(envelope.get("source"))).transpose()?;
            let Some(value) = source.map(|source| source.get(field)).filter(|value| !value.is_null()) else {
                return Ok(None);
            };
            table.extend([show(&plain_text(value)?).as_str(), rest]);
        }
        Ok(Some(table))
    }
}
