//! Which fields of which tables `TimezoneConverter` converts.

use std::collections::BTreeMap;

use ferrule_sdk::prelude::*;

pub const INCLUDE: &str = "include.list";
pub const EXCLUDE: &str = "exclude.list";

/// What the name in a rule is compared with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Topic,
    Table,
    Either,
}

pub struct Rules {
    /// The fields of each rule. A rule with none speaks of them all.
    fields: BTreeMap<(Subject, String), Vec<String>>,
    is_include_list: bool,
}

/// The fields of one event that are converted.
pub struct Selection<'a> {
    named: &'a [String],
    /// Whether the named fields are the ones to convert, or the ones to leave.
    are_named_converted: bool,
}

impl Selection<'_> {
    pub fn has(&self, block: &str, field: &str) -> bool {
        let is_named = self.named.iter().any(|named| match named.split_once('.') {
            Some((own_block @ ("before" | "after" | "source"), name)) => own_block == block && name == field,
            _ => block != "source" && named == field,
        });
        // The source block is left alone unless a rule speaks of it.
        let is_considered = block != "source" || self.named.iter().any(|named| named.starts_with("source."));
        is_considered && is_named == self.are_named_converted
    }
}

impl Rules {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let is_include_list = !config.list(INCLUDE).is_empty();
        if is_include_list && !config.list(EXCLUDE).is_empty() {
            return Err(Problem::new(EXCLUDE, format!("{INCLUDE} is set too. Remove one of them")));
        }
        let key = if is_include_list { INCLUDE } else { EXCLUDE };
        let mut fields: BTreeMap<_, Vec<_>> = BTreeMap::new();
        // A rule with no prefix has that of the rule before it.
        let mut subject = Subject::Either;
        for rule in config.list(key) {
            let mut parts = Vec::from_iter(rule.split(':').map(str::trim));
            if let ["source" | "topic", _, ..] = parts[..] {
                subject = if parts.remove(0) == "topic" { Subject::Topic } else { Subject::Table };
            }
            if parts.len() > 2 || parts.contains(&"") {
                return Err(Problem::invalid(key, &rule, "Write source:TABLE, topic:TOPIC or NAME, and any :FIELD"));
            }
            fields.entry((subject, parts[0].into())).or_default().extend(parts.get(1).map(|field| field.to_string()));
        }
        Ok(Self { fields, is_include_list })
    }

    pub fn selection(&self, topic: &str, table: Option<&str>) -> Selection<'_> {
        let names = [
            (Subject::Topic, Some(topic)),
            (Subject::Table, table),
            (Subject::Either, Some(topic)),
            (Subject::Either, table),
        ];
        let rule = names.into_iter().find_map(|(subject, name)| self.fields.get(&(subject, name?.to_owned())));
        match rule {
            None => Selection { named: &[], are_named_converted: self.is_include_list },
            Some(named) if named.is_empty() => Selection { named, are_named_converted: !self.is_include_list },
            Some(named) => Selection { named, are_named_converted: self.is_include_list },
        }
    }
}
