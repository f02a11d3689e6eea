//! Reading a change topic's records: Debezium's envelopes, rows that were taken out of them, and tombstones.

use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::parts::{Members, item};

pub enum Action<'a> {
    Upsert {
        before: Option<Members<'a>>,
        after: Members<'a>,
    },
    /// It may hold only the key.
    Delete(Option<Members<'a>>),
    Tombstone,
    Truncate,
}

pub struct RowChange<'a> {
    pub action: Action<'a>,
    /// Debezium's letter.
    pub op: &'a str,
    pub ts_ms: Option<i64>,
    pub moment: Moment,
}

/// When the database made a change. It orders a truncate against the rows of other partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    #[serde(rename = "t")]
    pub millis: i64,
    /// In the database's log, or 0 if the event does not say.
    #[serde(rename = "l")]
    pub place: u64,
}

impl Moment {
    fn of(source: &Members<'_>) -> Self {
        let in_binlog = || {
            let file: u32 = source.text("file")?.rsplit('.').next()?.parse().ok()?;
            Some(u64::from(file) << 32 | u64::from(u32::try_from(source.integer("pos")?).ok()?))
        };
        let place = source.integer("lsn").map(|lsn| lsn as u64).or_else(in_binlog);
        Self { millis: source.integer("ts_ms").unwrap_or_default(), place: place.unwrap_or_default() }
    }

    /// The clock must agree, since places start anew after a failover.
    pub fn is_before(self, other: Self) -> bool {
        match (self.place, other.place) {
            (0, _) | (_, 0) => self.millis < other.millis,
            (own, others) => own < others && self.millis <= other.millis,
        }
    }
}

/// `None` for null.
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

/// Of a record's value. `None` for a tombstone.
pub fn members(value: Datum<'_>) -> Result<Option<Members<'_>>> {
    let members = row(value, "the value")?;
    if value.schema.is_none() && members.as_ref().is_some_and(is_wrapped) {
        return Err(Error::bad_record("the value holds its own schema. Set the converter's schemas.enable=true"));
    }
    Ok(members)
}

/// As JSON with a schema looks to a converter that expects none.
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
        if !is_envelope(&value) {
            let is_deleted = matches!(item(value.get("__deleted"))?, Item::Boolean(true) | Item::String("true"));
            let (op, ts_ms) =
                (if is_deleted { "d" } else { value.text("__op").unwrap_or("u") }, value.integer("__ts_ms"));
            let action =
                if op == "d" { Action::Delete(Some(value)) } else { Action::Upsert { before: None, after: value } };
            return Ok(Self { action, op, ts_ms, moment: Moment::default() });
        }
        let (op, before) = (value.text("op").unwrap_or_default(), row(value.get("before"), "'before'")?);
        let action = match (op, row(value.get("after"), "'after'")?) {
            ("c" | "r" | "u", Some(after)) => Action::Upsert { before, after },
            ("c" | "r" | "u", None) => {
                return Err(Error::bad_record(format!("an event with the op {op} has no 'after'")));
            }
            ("d", _) => Action::Delete(before),
            ("t", _) => Action::Truncate,
            _ => return Err(Error::bad_record(format!("the op '{op:.20}' is none of c, r, u, d and t"))),
        };
        Ok(Self { action, op, ts_ms: value.integer("ts_ms"), moment: Moment::of(&Members::of(value.get("source"))?) })
    }
}
