//! Chooses a record's folder, and finds its time.

use std::rc::Rc;

use ferrule_lib_common::settings::{ConfigExt, time_zone};
use ferrule_lib_common::values::{Members, item, plain_text};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::bytes::is_same;
use ferrule_sdk::model::calendar::DAY_MS;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::path_format::PathFormat;
use super::settings::class_name;
use crate::rows::times;

/// S3 allows 1,024 bytes for a key, which also has the file's name.
const MAX_FOLDER_BYTES: usize = 700;

enum Scheme {
    KafkaPartition,
    Fields(Vec<String>),
    Time { format: PathFormat, duration_ms: i64 },
}

enum Clock {
    Wall,
    Record,
    Field(String),
}

pub struct Partitioner {
    scheme: Scheme,
    clock: Clock,
    /// Whether anything depends on a record's time.
    needs_time: bool,
    pub zone: TimeZone,
    delimiter: String,
    /// This is empty, or ends with the delimiter.
    pub root: String,
    tombstones: String,
    /// The last folder, with its topic and its partition or period.
    last: Option<(String, i64, Rc<str>)>,
}

fn field<'a>(value: Datum<'a>, path: &str) -> Result<Datum<'a>> {
    let members = Members::of(value)?;
    match path.split_once('.') {
        _ if members.has(path) => Ok(members.get(path)),
        Some((outer, rest)) if members.has(outer) => field(members.get(outer), rest),
        _ => Err(Error::bad_record(format!("the value has no field '{path}', which its folder depends on"))),
    }
}

fn time_scheme(config: &Config, pattern: &str, duration_ms: i64) -> Result<Scheme, Problem> {
    let format = PathFormat::new(pattern).map_err(|reason| Problem::invalid("path.format", pattern, reason))?;
    if let Some(locale) =
        config.given("locale").filter(|locale| format.has_names() && !locale.starts_with("en") && *locale != "US")
    {
        return Err(Problem::invalid("locale", locale, "Names of months and days are only in English. Use numbers"));
    }
    Ok(Scheme::Time { format, duration_ms })
}

fn scheme(config: &Config, delimiter: &str) -> Result<Scheme, Problem> {
    let needs = |key: &str| Problem::new(key, format!("This partitioner needs {key}"));
    let daily = ["'year'=YYYY", "'month'=MM", "'day'=dd"].join(delimiter);
    match class_name(config, "partitioner.class") {
        "DefaultPartitioner" => Ok(Scheme::KafkaPartition),
        "FieldPartitioner" => {
            config.given("partition.field.name").ok_or_else(|| needs("partition.field.name"))?;
            Ok(Scheme::Fields(config.list("partition.field.name")))
        }
        "DailyPartitioner" => time_scheme(config, &daily, DAY_MS),
        "HourlyPartitioner" => time_scheme(config, &format!("{daily}{delimiter}'hour'=HH"), 3_600_000),
        "TimeBasedPartitioner" => {
            let pattern = config.given("path.format").ok_or_else(|| needs("path.format"))?;
            let duration_ms = config.get("partition.duration.ms").ok().filter(|ms| *ms > 0);
            time_scheme(
                config,
                pattern.trim_end_matches(delimiter),
                duration_ms.ok_or_else(|| needs("partition.duration.ms"))?,
            )
        }
        other => {
            Err(Problem::invalid("partitioner.class", other, "Ferrule runs no Java class. Use one of Confluent's five"))
        }
    }
}

impl Partitioner {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let delimiter = config.given("directory.delim").unwrap_or("/");
        let scheme = scheme(config, delimiter)?;
        let clock = match class_name(config, "timestamp.extractor").trim_end_matches("TimestampExtractor") {
            "Wallclock" => Clock::Wall,
            "Record" => Clock::Record,
            "RecordField" => Clock::Field(config.given("timestamp.field").unwrap_or_default().into()),
            other => {
                return Err(Problem::invalid("timestamp.extractor", other, "Use Wallclock, Record or RecordField"));
            }
        };
        Ok(Self {
            needs_time: matches!(scheme, Scheme::Time { .. })
                || config.get("rotate.interval.ms").is_ok_and(|ms: i64| ms > 0),
            scheme,
            clock,
            zone: time_zone("timezone", config.given("timezone"))?,
            delimiter: delimiter.into(),
            root: config.given("topics.dir").map(|root| format!("{root}{delimiter}")).unwrap_or_default(),
            tombstones: config.given("tombstone.encoded.partition").unwrap_or_default().into(),
            last: None,
        })
    }

    pub fn uses_wall_clock(&self) -> bool {
        matches!(self.clock, Clock::Wall)
    }

    /// Gives the record's time in milliseconds, or `None` for a tombstone that has none.
    pub fn time(&self, record: SinkRecord<'_>, now_ms: i64) -> Result<Option<i64>> {
        let name = match &self.clock {
            _ if !self.needs_time => return Ok(None),
            Clock::Wall => return Ok(Some(now_ms)),
            Clock::Record => {
                let no_time = || Error::bad_record("the record has no timestamp. Use another timestamp.extractor");
                return record.timestamp().map(Some).ok_or_else(no_time);
            }
            Clock::Field(_) if record.value().is_null() => return Ok(None),
            Clock::Field(name) => name,
        };
        let value = field(record.value(), name)?;
        let millis = match item(value)? {
            Item::String(text) if let Ok(millis) = text.parse() => Some(millis),
            other => times::micros(other, value, true).map(|micros| micros.div_euclid(1000)),
        };
        let remedy = "It must be a timestamp, ISO 8601 text, or milliseconds since 1970";
        millis.map(Some).ok_or_else(|| Error::bad_record(format!("the field '{name}' holds no time. {remedy}")))
    }

    /// Gives the milliseconds from the start of 1970 on the zone's clocks.
    pub fn local_ms(&self, millis: i64) -> Option<i64> {
        Some(millis + i64::from(self.zone.to_offset(Timestamp::from_millisecond(millis).ok()?).seconds()) * 1000)
    }

    fn within_topic(&self, record: SinkRecord<'_>, folder: &str) -> Result<Rc<str>> {
        let path = format!("{}{}{}{folder}{}", self.root, record.topic(), self.delimiter, self.delimiter);
        // A URL cannot have such a step.
        if path.len() > MAX_FOLDER_BYTES || path.split('/').any(|step| step == "." || step == "..") {
            return Err(Error::bad_record(format!(
                "its folder has over {MAX_FOLDER_BYTES} bytes, or a step that is only dots"
            )));
        }
        Ok(path.into())
    }

    /// The folder ends with the delimiter.
    pub fn folder(&mut self, record: SinkRecord<'_>, time: Option<i64>) -> Result<Rc<str>> {
        let out_of_range = || Error::bad_record("its time lies beyond the year 9999");
        let number = match &self.scheme {
            _ if record.value().is_null() => return self.within_topic(record, &self.tombstones),
            Scheme::Fields(names) => {
                let step = |name: &String| Ok(format!("{name}={}", plain_text(field(record.value(), name)?)?));
                return self
                    .within_topic(record, &names.iter().map(step).collect::<Result<Vec<_>>>()?.join(&self.delimiter));
            }
            Scheme::KafkaPartition => record.original_partition().into(),
            Scheme::Time { duration_ms, .. } => {
                time.and_then(|time| self.local_ms(time)).ok_or_else(out_of_range)?.div_euclid(*duration_ms)
                    * duration_ms
            }
        };
        if let Some((_, _, folder)) =
            self.last.as_ref().filter(|(topic, own, _)| *own == number && is_same(topic, record.topic()))
        {
            return Ok(folder.clone());
        }
        let folder = match &self.scheme {
            Scheme::Time { format, .. } => format
                .format(TimeZone::UTC.to_datetime(Timestamp::from_millisecond(number).map_err(|_| out_of_range())?)),
            _ => format!("partition={number}"),
        };
        let folder = self.within_topic(record, &folder)?;
        self.last = Some((record.topic().into(), number, folder.clone()));
        Ok(folder)
    }
}
