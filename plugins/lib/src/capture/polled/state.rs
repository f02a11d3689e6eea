//! What is stored beside the offset: a format, and a value for each table.

use std::collections::BTreeMap;

use ferrule_sdk::prelude::*;

use super::Capture;

pub const FORMAT: (&str, &[u8]) = ("format", b"1");
const TABLE_PREFIX: &str = "table:";

pub struct Stored {
    pub offset: Option<Json>,
    /// `None` if there is no offset, or someone else has set it.
    pub tables: Option<BTreeMap<String, Vec<u8>>>,
}

pub fn table_key(table: &str) -> String {
    format!("{TABLE_PREFIX}{table}")
}

impl Stored {
    pub fn read(capture: &Capture) -> Result<Self> {
        let position = position(&capture.settings.rules.partition())?;
        let offset = position.as_ref().map(|position| position.offset.clone());
        let state =
            position.filter(|position| !position.stale && !position.state.is_empty()).map(|position| position.state);
        if state.as_ref().is_some_and(|state| state.get(FORMAT.0).is_none_or(|format| format != FORMAT.1)) {
            return Err(Error::fatal("the stored state is from a newer release. Run that, or reset the offsets"));
        }
        let table = |(key, value): (String, _)| Some((key.strip_prefix(TABLE_PREFIX)?.into(), value));
        Ok(Self { offset, tables: state.map(|state| state.into_iter().filter_map(table).collect()) })
    }
}
