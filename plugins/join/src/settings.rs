//! The join's keys.

use ferrule_lib_common::settings::{ConfigExt, choice, millis, text};
use ferrule_lib_events::Placeholder;
use ferrule_sdk::prelude::*;

pub const TOPIC: &str = "dimension.topic";
pub const CONNECTOR: &str = "dimension.connector";
pub const DIMENSION_KEY: &str = "dimension.key";
pub const FACT_KEY: &str = "fact.key";
pub const FIELDS: &str = "join.fields";
pub const MAX_BYTES: &str = "dimension.max.bytes";
pub const START: &str = "dimension.start.offsets";
pub const ON_MISS: &str = "join.on.miss";
const READY: &str = "dimension.ready";
const TIMEOUT: &str = "dimension.ready.timeout.ms";
const TYPE: &str = "join.type";
const MAX_COLUMNS: usize = 1000;

/// What becomes of a record that matches no row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnMiss {
    Nulls,
    Drop,
    DeadLetter,
    Fail,
}

pub struct JoinedField {
    pub column: String,
    pub alias: String,
}

pub struct JoinSettings {
    pub topic: String,
    pub dimension_key: Vec<String>,
    pub fact_key: Vec<String>,
    pub fields: Vec<JoinedField>,
    pub on_miss: OnMiss,
    pub max_bytes: u64,
    pub start_offsets: Vec<(i32, i64)>,
    pub timeout_ms: Option<u64>,
    pub placeholder: Placeholder,
    pub is_strict: bool,
}

pub fn keys() -> Vec<Key> {
    let list = |name, about| Key::new(name, KeyType::List, about);
    vec![
        text(TOPIC, "The change topic of the table to look up in.").required().non_empty(),
        text(CONNECTOR, "The connector that fills that topic. Records wait for its snapshot.")
            .importance(Importance::High),
        choice(
            READY,
            &["snapshot", "caught-up"],
            "With caught-up, and no connector, records wait only for the topic's end.",
        ),
        millis(TIMEOUT, 3_600_000, "How long records wait for the table before the task fails. 0 is no limit."),
        list(DIMENSION_KEY, "The table's columns to match, which together are unique.").required(),
        list(FACT_KEY, "The record's fields to match them with, in the same order.").required(),
        choice(TYPE, &["LEFT", "INNER"], "Whether a record with no match is kept, with nulls."),
        list(FIELDS, "The columns to add, each as 'column' or 'column as name'.").required(),
        text(ON_MISS, "What INNER does with a record that has no match. The default is drop.").one_of_ignoring_case(&[
            "drop",
            "dead-letter",
            "fail",
        ]),
        Key::new(MAX_BYTES, KeyType::Long, "The most memory that each task's table may take.")
            .default(160 << 20)
            .at_least(1),
        list(START, "For a topic that has lost records: each PARTITION:OFFSET from which it holds the whole table."),
        Placeholder::key(),
    ]
}

fn check_names<'a>(config: &Config, key: &str, names: impl Iterator<Item = &'a String>) -> Result<(), Problem> {
    let names = Vec::from_iter(names);
    let reason = if !(1..=MAX_COLUMNS).contains(&names.len()) || names.iter().any(|name| name.is_empty()) {
        format!("Give 1 to {MAX_COLUMNS} names, with commas between them")
    } else if let Some((_, name)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
        format!("{name} is named twice")
    } else {
        return Ok(());
    };
    Err(Problem::invalid(key, config.text(key).unwrap_or_default(), reason))
}

fn joined_field(text: String) -> Result<JoinedField, Problem> {
    let words = Vec::from_iter(text.split_whitespace());
    match words.iter().rposition(|word| word.eq_ignore_ascii_case("as")).filter(|_| words.len() > 1) {
        None => Ok(JoinedField { column: text.clone(), alias: text.clone() }),
        Some(at) if at > 0 && at + 1 < words.len() => {
            Ok(JoinedField { column: words[..at].join(" "), alias: words[at + 1..].join(" ") })
        }
        Some(_) => Err(Problem::invalid(FIELDS, &text, "Write 'column' or 'column as name'")),
    }
}

fn start_offset(text: String) -> Result<(i32, i64), Problem> {
    let parsed =
        text.split_once(':').and_then(|(at, offset)| Some((at.trim().parse().ok()?, offset.trim().parse().ok()?)));
    let parsed = parsed.filter(|(partition, offset)| *partition >= 0 && *offset >= 0);
    parsed.ok_or_else(|| Problem::invalid(START, &text, "Write PARTITION:OFFSET, such as 0:1200"))
}

impl JoinSettings {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        let dimension_key = config.list(DIMENSION_KEY);
        let fact_key = config.list(FACT_KEY);
        let fields = config.list(FIELDS).into_iter().map(joined_field).collect::<Result<Vec<_>, _>>()?;
        check_names(config, DIMENSION_KEY, dimension_key.iter())?;
        check_names(config, FACT_KEY, fact_key.iter())?;
        check_names(config, FIELDS, fields.iter().map(|field| &field.alias))?;
        let topic = config.given(TOPIC).unwrap_or_default();
        if fact_key.len() != dimension_key.len() {
            let facts = fact_key.len();
            let dimensions = dimension_key.len();
            let message =
                format!("{FACT_KEY} names {facts} fields and {DIMENSION_KEY} {dimensions}. They must name as many");
            return Err(Problem::new(FACT_KEY, message));
        }
        if topic.contains(',') {
            return Err(Problem::invalid(TOPIC, topic, "Name one topic. Another table takes another join"));
        }
        if config.given(CONNECTOR).is_some() == config.is(READY, "caught-up") {
            let message = format!(
                "Set either {CONNECTOR}, so that records wait for its snapshot, or {READY}=caught-up, if the topic's end is enough"
            );
            return Err(Problem::new(CONNECTOR, message));
        }
        let on_miss = match (config.is(TYPE, "LEFT"), config.chosen(ON_MISS).as_str()) {
            (true, "") => OnMiss::Nulls,
            (true, _) => {
                return Err(Problem::new(ON_MISS, format!("{ON_MISS} needs {TYPE}=INNER. LEFT keeps every record")));
            }
            (_, "dead-letter") => OnMiss::DeadLetter,
            (_, "fail") => OnMiss::Fail,
            _ => OnMiss::Drop,
        };
        let number = |key| config.get(key).unwrap_or_default();
        Ok(Self {
            topic: topic.into(),
            max_bytes: number(MAX_BYTES),
            start_offsets: config.list(START).into_iter().map(start_offset).collect::<Result<_, _>>()?,
            timeout_ms: Some(number(TIMEOUT)).filter(|millis| *millis > 0),
            placeholder: Placeholder::new(config)?,
            is_strict: config.is_strict(),
            dimension_key,
            fact_key,
            fields,
            on_miss,
        })
    }
}
