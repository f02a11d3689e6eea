//! The saved table: entries of a format byte and steps, which are MessagePack with named fields.
//!
//! The names are the format. They never change, and a new field needs a default.

use std::borrow::Cow;

use ferrule_plugin_lib::changes::Moment;
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::columns::Layout;
use crate::table::Row;

const FORMAT: u8 = 1;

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
    /// The table has been ready once.
    #[serde(rename = "whole")]
    Whole,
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
        self.0.len() >= 1 << 20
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
        let step = ferrule_sdk::model::msgpack::Reader::new(Datum::msgpack(rest)).delimited().map_err(damaged)?.bytes;
        rest = &rest[step.len()..];
        apply(rmp_serde::from_slice(step).map_err(damaged)?)?;
    }
    Ok(())
}
