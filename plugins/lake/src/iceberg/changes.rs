//! Reads what a record does, and to which tables.

use fancy_regex::Regex;
use ferrule_lib_common::counters;
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::values::{Members, item, plain_text};
use ferrule_lib_events::{Action, RowChange, members};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::catalog::TableName;
use super::settings::{CDC_FIELD, IS_DYNAMIC, ROUTE_FIELD, SinkSettings, TABLES};

pub enum Operation<'a> {
    Append(Members<'a>),
    Upsert { before: Option<Members<'a>>, after: Members<'a> },
    Delete(Option<Members<'a>>),
    Truncate,
}

pub struct Change<'a> {
    pub operation: Operation<'a>,
    pub record: Record<'a>,
}

impl<'a> Change<'a> {
    pub fn new_row(&self) -> Option<&Members<'a>> {
        match &self.operation {
            Operation::Append(row) | Operation::Upsert { after: row, .. } => Some(row),
            Operation::Delete(_) | Operation::Truncate => None,
        }
    }

    /// Whether it is an upsert of a row that Debezium has captured from a table. A document's fields come and go.
    pub fn is_of_source_table(&self) -> bool {
        let Some(value) = self.record.value().schema() else { return false };
        let after = value.fields().iter().find(|field| field.name() == "after");
        let row = after.map_or(value, |field| field.schema());
        matches!(self.operation, Operation::Upsert { .. }) && row.name().is_some_and(|name| name.ends_with(".Value"))
    }
}

/// Gives the text of a field such as `source.table`, unless it is null or missing.
fn field_text(value: Datum<'_>, path: &str) -> Result<Option<String>> {
    let fields = Members::of(value)?;
    match path.split_once('.') {
        Some((outer, rest)) if !fields.has(path) => field_text(fields.get(outer), rest),
        _ if matches!(item(fields.get(path))?, Item::Null) => Ok(None),
        _ => Ok(Some(plain_text(fields.get(path))?)),
    }
}

enum Routes {
    /// Each table has the pattern that the route field must match, if there is such a field.
    Listed(Vec<(TableName, Option<Regex>)>),
    /// The last name is kept with the text that it came from.
    Dynamic(Option<(String, TableName)>),
}

pub struct ChangeReader {
    routes: Routes,
    route_field: Option<String>,
    cdc_field: Option<String>,
    is_mirror: bool,
    is_strict: bool,
    matching: Vec<TableName>,
}

impl ChangeReader {
    pub fn new(settings: &SinkSettings) -> Result<Self, Problem> {
        let config = &settings.config;
        let route_field = config.given(ROUTE_FIELD).map(String::from);
        let listed = |text: &String| {
            let name = settings.table_name(text).map_err(|reason| Problem::invalid(TABLES, text, reason))?;
            let key = format!("iceberg.table.{text}.route-regex");
            let pattern = match (config.given(&key), &route_field) {
                (None, None) => return Ok((name, None)),
                (Some(pattern), Some(_)) => pattern,
                _ => return Err(Problem::new(&key, format!("{key} and {ROUTE_FIELD} need each other"))),
            };
            Ok((
                name,
                Some(Regex::new(&format!("^(?:{pattern})$")).map_err(|error| Problem::invalid(&key, pattern, error))?),
            ))
        };
        let routes = match (config.is_on(IS_DYNAMIC), config.given(TABLES)) {
            (true, None) => Routes::Dynamic(None),
            (false, Some(_)) => Routes::Listed(config.list(TABLES).iter().map(listed).collect::<Result<_, _>>()?),
            _ => return Err(Problem::new(TABLES, format!("Set either {TABLES} or {IS_DYNAMIC}=true"))),
        };
        let mut reader = Self {
            routes,
            route_field,
            cdc_field: config.given(CDC_FIELD).map(Into::into),
            is_mirror: settings.is_mirror,
            is_strict: config.is_strict(),
            matching: Vec::new(),
        };
        reader.matching = reader.listed_tables().unwrap_or_default();
        Ok(reader)
    }

    /// Returns `None` if the records name their tables.
    pub fn listed_tables(&self) -> Option<Vec<TableName>> {
        let Routes::Listed(tables) = &self.routes else { return None };
        let mut names = Vec::from_iter(tables.iter().map(|(name, _)| name.clone()));
        names.sort();
        names.dedup();
        Some(names)
    }

    fn with_cdc_field<'a>(value: Datum<'a>, row: Members<'a>, field: &str) -> Result<Operation<'a>> {
        match field_text(value, field)?.unwrap_or_default().to_ascii_lowercase().as_str() {
            "i" | "c" | "r" | "u" | "insert" | "update" | "false" => Ok(Operation::Upsert { before: None, after: row }),
            "d" | "delete" | "true" => Ok(Operation::Delete(Some(row))),
            "t" => Ok(Operation::Truncate),
            _ => Err(Error::bad_record(format!("the field '{field}' has none of I, U and D. Check {CDC_FIELD}"))),
        }
    }

    /// Returns `None` for a record that changes nothing.
    pub fn change<'a>(&self, record: Record<'a>) -> Result<Option<Change<'a>>> {
        let value = record.value();
        let operation = match &self.cdc_field {
            // Such a tombstone only follows the delete that it belongs to.
            _ if value.is_null() && (!self.is_mirror || self.route_field.is_some() && self.has_delete_events()) => {
                counters::add("tombstones_skipped", 1, Level::Info, "a tombstone is skipped");
                return Ok(None);
            }
            _ if value.is_null() => Operation::Delete(None),
            None if self.is_mirror => match RowChange::read(value)?.action {
                Action::Upsert { before, after } => Operation::Upsert { before, after },
                Action::Delete(before) => Operation::Delete(before),
                Action::Tombstone => Operation::Delete(None),
                Action::Truncate => Operation::Truncate,
            },
            field => {
                let Some(row) = members(value)? else { return Ok(None) };
                match field {
                    Some(field) => Self::with_cdc_field(value, row, field)?,
                    None => Operation::Append(row),
                }
            }
        };
        Ok(Some(Change { operation, record }))
    }

    fn has_delete_events(&self) -> bool {
        self.cdc_field.is_some() || self.route_field.as_ref().is_some_and(|field| field.starts_with("source."))
    }

    pub fn tables(&mut self, record: Record<'_>, settings: &SinkSettings) -> Result<&[TableName]> {
        let route = match &self.route_field {
            Some(field) => {
                match field_text(record.value(), field)?.map(Ok).or_else(|| field_text(record.key(), field).transpose())
                {
                    Some(route) => Some(route?),
                    None if self.is_strict => {
                        return Err(Error::bad_record(format!(
                            "it has no '{field}' to be routed by. Filter it out, or set errors.strict=false"
                        )));
                    }
                    None => return Ok(&[]),
                }
            }
            None => None,
        };
        match (&mut self.routes, route) {
            (Routes::Listed(_), None) => {}
            (Routes::Listed(tables), Some(route)) => {
                self.matching.clear();
                for (name, pattern) in tables {
                    let Some(pattern) = pattern else { continue };
                    let is_match = pattern.is_match(&route).map_err(Error::bad_record)?;
                    self.matching.extend((is_match && !self.matching.contains(name)).then(|| name.clone()));
                }
                if self.matching.is_empty() {
                    counters::add("records_unrouted", 1, Level::Info, "a record matches no table's route-regex");
                }
            }
            (Routes::Dynamic(last), route) => {
                let route = route.map(|route| route.to_lowercase());
                let text = route.as_deref().unwrap_or(record.topic());
                let (_, name) = match last.take().filter(|(known, _)| known == text) {
                    Some(known) => last.insert(known),
                    None => last.insert((text.into(), settings.table_name(text).map_err(Error::bad_record)?)),
                };
                return Ok(std::slice::from_ref(name));
            }
        }
        Ok(&self.matching)
    }
}
