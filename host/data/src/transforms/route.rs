//! `RegexRouter`, `TimestampRouter`, `Filter`, and the predicates.

use fancy_regex::Regex;
use ferrule_model::config::{Config, Importance, Key, KeyType};
use ferrule_model::{DataError, Error, Replacement};

use super::record::Side;
use super::transform::{BuildResult, Predicate, per_record};
use crate::java::date_format::DateFormat;

/// Returns the regex as it was written, and a form of it that matches only a whole name.
pub fn regexes(key: &str, config: &Config) -> Result<(Regex, Regex), Error> {
    let pattern: String = config.get(key)?;
    let compile = |pattern: &str| {
        Regex::new(pattern).map_err(|error| Error::bad_config(format!("{key}: Invalid regex: {error}")))
    };
    Ok((compile(&pattern)?, compile(&format!("^(?:{pattern})$"))?))
}

pub fn regex_failed(error: fancy_regex::Error) -> DataError {
    DataError::new(format!("the regex cannot be tried on the topic's name: {error}"))
}

pub fn regex_keys() -> Vec<Key> {
    vec![
        Key::new("regex", KeyType::String, "Applies to topics whose whole name matches.").required(),
        Key::new("replacement", KeyType::String, "Replaces the first match. $1 is the first group.").required(),
    ]
}

pub fn build_regex(config: &Config, _: Side) -> BuildResult {
    let (regex, whole) = regexes("regex", config)?;
    let replacement = Replacement::new(&config.get::<String>("replacement")?, &Vec::from_iter(regex.capture_names()));
    let replacement = replacement.map_err(|reason| Error::bad_config(format!("replacement: {reason}")))?;
    let route = move |topic: &str| -> Result<String, DataError> {
        if !whole.is_match(topic).map_err(regex_failed)? {
            return Ok(topic.into());
        }
        let Some(captures) = regex.captures(topic).map_err(regex_failed)? else { return Ok(topic.into()) };
        // The whole name matches, so the first match starts at its start, but it may end earlier.
        let mut routed = String::new();
        replacement.expand(|group| captures.get(group).map(|found| found.as_str()), &mut routed);
        routed.push_str(&topic[captures.get(0).map_or(0, |first| first.end())..]);
        Ok(routed)
    };
    // Most records have the topic of the one before, so the last topic is kept with its new name.
    let mut last: Option<(String, String)> = None;
    per_record(move |record| {
        let topic = &*record.context.topic;
        last.take_if(|(from, _)| from != topic);
        let (_, routed) = match &mut last {
            Some(last) => last,
            none => none.insert((topic.into(), route(topic)?)),
        };
        record.context.topic = routed.clone().into();
        Ok(())
    })
}

pub fn timestamp_keys() -> Vec<Key> {
    vec![
        Key::new("topic.format", KeyType::String, "The new name, with ${topic} and ${timestamp} filled in.")
            .default("${topic}-${timestamp}")
            .importance(Importance::High),
        Key::new("timestamp.format", KeyType::String, "A Java SimpleDateFormat pattern, in UTC.")
            .default("yyyyMMdd")
            .importance(Importance::High),
    ]
}

pub fn build_timestamp(config: &Config, _: Side) -> BuildResult {
    let template: String = config.get("topic.format")?;
    let format = DateFormat::new(&config.get::<String>("timestamp.format")?);
    let format = format.map_err(|reason| Error::bad_config(format!("timestamp.format: {reason}")))?;
    per_record(move |record| {
        let timestamp = record.context.timestamp.ok_or_else(|| DataError::new("the record has no timestamp"))?;
        let time = format.format(timestamp.into(), record.context.alterations);
        record.context.topic =
            template.replace("${topic}", &record.context.topic).replace("${timestamp}", &time).into();
        Ok(())
    })
}

pub fn build_filter(_: &Config, _: Side) -> BuildResult {
    per_record(|record| {
        record.is_dropped = true;
        Ok(())
    })
}

pub fn topic_matches_keys() -> Vec<Key> {
    vec![
        Key::new("pattern", KeyType::String, "A regex for the topic's whole name.")
            .required()
            .non_empty()
            .importance(Importance::Medium),
    ]
}

pub fn build_topic_matches(config: &Config) -> Result<Predicate, Error> {
    let (_, whole) = regexes("pattern", config)?;
    Ok(Box::new(move |record| whole.is_match(&record.context.topic).map_err(regex_failed)))
}

pub fn has_header_keys() -> Vec<Key> {
    vec![Key::new("name", KeyType::String, "The header's name.").required().non_empty().importance(Importance::Medium)]
}

pub fn build_has_header(config: &Config) -> Result<Predicate, Error> {
    let wanted: String = config.get("name")?;
    Ok(Box::new(move |record| Ok(record.headers.iter().any(|(name, _)| **name == *wanted.as_bytes()))))
}

pub fn build_is_tombstone(_: &Config) -> Result<Predicate, Error> {
    Ok(Box::new(|record| Ok(record.contents[Side::Value].is_null())))
}
