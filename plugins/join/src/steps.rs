//! The format of the saved table. An entry is a format byte and then steps, each of which is one change to the table
//! in MessagePack with named fields.
//!
//! The names are the format. They never change, and a new field needs a default.

use std::borrow::Cow;

use ferrule_lib_events::Moment;
use ferrule_sdk::model::msgpack::Reader;
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

const FORMAT: u8 = 1;
const FULL_ENTRY_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Step<'a> {
    #[serde(rename = "p")]
    Put(#[serde(borrow)] &'a Bytes, Cow<'a, Row>),
    #[serde(rename = "r")]
    Remove(#[serde(borrow)] &'a Bytes),
    #[serde(rename = "truncate")]
    Truncate(Truncate),
    #[serde(rename = "layout")]
    Layout(Layout),
    /// Each key column's base type and unit.
    #[serde(rename = "key_types")]
    KeyTypes(Vec<(String, Option<String>)>),
    /// Some row has had this column.
    #[serde(rename = "seen")]
    Seen(usize),
    /// The table has been loaded in full at least once.
    #[serde(rename = "whole")]
    Loaded,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    /// The join key. It is empty if the row's id is the join key.
    #[serde(rename = "k", with = "serde_bytes")]
    pub key: Box<[u8]>,
    /// A value in MessagePack for each joined field. Where the source has left one out, it is the placeholder.
    #[serde(rename = "v", with = "serde_bytes")]
    pub values: Box<[u8]>,
    /// The index of the row's `Layout`.
    #[serde(rename = "l")]
    pub layout: u16,
    #[serde(rename = "x")]
    pub has_placeholder: bool,
    #[serde(rename = "p")]
    pub partition: i32,
    #[serde(rename = "m")]
    pub moment: Moment,
}

/// The schemas that the joined columns have in some rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// Each schema in JSON, or `None` for a column that those rows lack. The list is empty if they have no schemas.
    #[serde(rename = "schemas")]
    pub schemas: Vec<Option<String>>,
    /// The time of the first such row.
    #[serde(rename = "since_ms")]
    pub since_ms: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Truncate {
    #[serde(rename = "partition")]
    pub partition: i32,
    #[serde(rename = "moment")]
    pub moment: Moment,
}

#[derive(Default)]
pub struct Entry(Vec<u8>);

impl Entry {
    pub fn add(&mut self, step: &Step<'_>) {
        if self.0.is_empty() {
            self.0.push(FORMAT);
        }
        rmp_serde::encode::write_named(&mut self.0, step).expect("a step can be written to memory");
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= FULL_ENTRY_BYTES
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

pub fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::fatal(format!("the saved table is not valid: {reason}. Remove the file to build it from the topic"))
}

pub fn read(entry: &[u8], mut apply: impl FnMut(Step<'_>) -> Result<()>) -> Result<()> {
    let Some(mut rest) = entry.strip_prefix(&[FORMAT]) else {
        return Err(Error::fatal("the saved table is from a newer release. Run that, or remove the file"));
    };
    while !rest.is_empty() {
        let step = Reader::new(Datum::msgpack(rest)).delimited().map_err(damaged)?.bytes;
        rest = &rest[step.len()..];
        apply(rmp_serde::from_slice(step).map_err(damaged)?)?;
    }
    Ok(())
}
