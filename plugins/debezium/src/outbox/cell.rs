//! The value of one column of an outbox row.

use std::borrow::Cow;

use ferrule_lib_common::values::{Members, item};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::envelope::{packed, packed_or_default};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nulls {
    Stay,
    BecomeDefaults,
}

pub struct Cell<'a> {
    /// The value in MessagePack.
    pub bytes: Cow<'a, [u8]>,
    pub schema: &'a SchemaRef,
}

impl<'a> Cell<'a> {
    pub fn of(row: &Members<'a>, column: &str, nulls: Nulls) -> Result<Self> {
        let value = row.get(column);
        let schema = value.schema.ok_or_else(|| {
            Error::bad_record(format!(
                "the row has no column {column}. Name the outbox's columns, and give other tables a predicate"
            ))
        })?;
        let bytes = if nulls == Nulls::Stay { packed(value).into() } else { packed_or_default(value)? };
        Ok(Self { bytes, schema })
    }

    pub fn datum(&self) -> Datum<'_> {
        Datum::msgpack(&self.bytes).with_schema(self.schema)
    }

    pub fn text(&self) -> Option<&str> {
        if let Ok(Item::String(text)) = item(self.datum()) { Some(text) } else { None }
    }

    pub fn number(&self) -> Result<Option<i64>> {
        match item(Datum::msgpack(&self.bytes))? {
            Item::Int64(number) => Ok(Some(number)),
            Item::Null => Ok(None),
            _ => Err(Error::bad_record("a column for a time, a version or a partition holds no whole number")),
        }
    }

    pub fn small_number(&self) -> Result<Option<i32>> {
        let small = self.number()?.map(i32::try_from).transpose();
        small.map_err(|_| Error::bad_record("a column for a version or a partition holds a number beyond int32"))
    }

    pub fn millis(&self) -> Result<Option<i64>> {
        let per_milli = match self.schema.name().unwrap_or_default() {
            "io.debezium.time.Timestamp" | "org.apache.kafka.connect.data.Timestamp" => 1,
            "io.debezium.time.MicroTimestamp" => 1000,
            "io.debezium.time.NanoTimestamp" => 1_000_000,
            _ => return Err(Error::bad_record("the column for the time is not a timestamp without a zone")),
        };
        Ok(self.number()?.map(|time| time / per_milli))
    }
}
