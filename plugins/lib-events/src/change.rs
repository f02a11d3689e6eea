//! Reads the records of a change topic: Debezium's envelopes, rows that were unwrapped from them, and tombstones.

use ferrule_lib_common::values::{Members, item};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

pub enum Action<'a> {
    Upsert {
        before: Option<Members<'a>>,
        after: Members<'a>,
    },
    /// The old row may hold only the key.
    Delete(Option<Members<'a>>),
    Tombstone,
    Truncate,
}

pub struct RowChange<'a> {
    pub action: Action<'a>,
    /// Debezium's letter for the operation.
    pub op: &'a str,
    pub ts_ms: Option<i64>,
    pub moment: Moment,
}

/// When the database made a change. It orders a truncate against the rows of other partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    #[serde(rename = "t")]
    pub millis: i64,
    /// The position in the database's log, or 0 if the event does not say.
    #[serde(rename = "l")]
    pub place: u64,
}

/// MySQL's file number and position, as one number.
fn binlog_position(source: &Members<'_>) -> Option<u64> {
    let file: u32 = source.text("file")?.rsplit('.').next()?.parse().ok()?;
    let position = u32::try_from(source.integer("pos")?).ok()?;
    Some(u64::from(file) << 32 | u64::from(position))
}

impl Moment {
    fn of(source: &Members<'_>) -> Self {
        let position = source.integer("lsn").map(|lsn| lsn as u64).or_else(|| binlog_position(source));
        Self { millis: source.integer("ts_ms").unwrap_or_default(), place: position.unwrap_or_default() }
    }

    /// The clock must agree with the log, since log positions start again after a failover.
    pub fn is_before(self, other: Self) -> bool {
        if self.place == 0 || other.place == 0 {
            return self.millis < other.millis;
        }
        self.place < other.place && self.millis <= other.millis
    }
}

/// The fields of a row, or `None` for null. `what` names the row in an error.
pub fn row<'a>(datum: Datum<'a>, what: &str) -> Result<Option<Members<'a>>> {
    match item(datum)? {
        Item::Null => Ok(None),
        Item::Struct(_) | Item::Map { .. } => Ok(Some(Members::of(datum)?)),
        other => Err(Error::bad_record(format!(
            "{what} is {}, and not a struct or a map. Check the converter",
            other.type_name()
        ))),
    }
}

/// The fields of a record's value, or `None` for a tombstone.
pub fn members(value: Datum<'_>) -> Result<Option<Members<'_>>> {
    let members = row(value, "the value")?;
    if value.schema.is_none() && members.as_ref().is_some_and(is_wrapped) {
        return Err(Error::bad_record("the value holds its own schema. Set the converter's schemas.enable=true"));
    }
    Ok(members)
}

/// Whether this is JSON with an embedded schema, read by a converter that expects none.
pub fn is_wrapped(members: &Members<'_>) -> bool {
    members.0.len() == 2 && members.has("schema") && members.has("payload")
}

pub fn is_envelope(value: &Members<'_>) -> bool {
    value.has("op")
        && value.has("source")
        && (value.has("after") || value.has("before") || value.text("op") == Some("t"))
}

impl<'a> RowChange<'a> {
    pub fn read(value: Datum<'a>) -> Result<Self> {
        let Some(value) = members(value)? else {
            return Ok(Self { action: Action::Tombstone, op: "d", ts_ms: None, moment: Moment::default() });
        };
        if is_envelope(&value) { Self::from_envelope(&value) } else { Self::from_unwrapped(value) }
    }

    fn from_envelope(envelope: &Members<'a>) -> Result<Self> {
        let op = envelope.text("op").unwrap_or_default();
        let before = row(envelope.get("before"), "'before'")?;
        let after = row(envelope.get("after"), "'after'")?;
        let action = match (op, after) {
            ("c" | "r" | "u", Some(after)) => Action::Upsert { before, after },
            ("c" | "r" | "u", None) => {
                return Err(Error::bad_record(format!("an event with the op {op} has no 'after'")));
            }
            ("d", _) => Action::Delete(before),
            ("t", _) => Action::Truncate,
            _ => return Err(Error::bad_record(format!("the op '{op:.20}' is none of c, r, u, d and t"))),
        };
        let moment = Moment::of(&Members::of(envelope.get("source"))?);
        Ok(Self { action, op, ts_ms: envelope.integer("ts_ms"), moment })
    }

    fn from_unwrapped(row: Members<'a>) -> Result<Self> {
        let is_deleted = matches!(item(row.get("__deleted"))?, Item::Boolean(true) | Item::String("true"));
        let op = if is_deleted { "d" } else { row.text("__op").unwrap_or("u") };
        let ts_ms = row.integer("__ts_ms");
        let action = if op == "d" { Action::Delete(Some(row)) } else { Action::Upsert { before: None, after: row } };
        Ok(Self { action, op, ts_ms, moment: Moment::default() })
    }
}
