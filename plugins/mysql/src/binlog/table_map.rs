//! The event that says how a table's rows are laid out in the log.

use crate::columns::definition::TableId;
use crate::values::Storage;
use crate::wire::{Input, Parsed};

pub struct TableMap<'a> {
    pub number: u64,
    rest: Input<'a>,
}

impl<'a> TableMap<'a> {
    pub fn new(body: &'a [u8]) -> Parsed<Self> {
        let mut rest = Input(body);
        Ok(Self { number: rest.number(6)?, rest })
    }

    /// Returns the table and its columns' storage. No column after one of an unknown type can be known.
    pub fn read(mut self, folds_names: bool) -> Parsed<(TableId, Vec<Storage>)> {
        let _flags = self.rest.take(2)?;
        let mut name = || {
            let name = String::from_utf8_lossy(self.rest.packed_bytes()?);
            let _terminator = self.rest.byte()?;
            Ok(if folds_names { name.to_lowercase() } else { name.into() })
        };
        let id = TableId { database: name()?, table: name()? };
        let types = self.rest.packed_bytes()?;
        let mut details = Input(self.rest.packed_bytes()?);
        let mut layout = Vec::new();
        for code in types {
            layout.push(if layout.last() == Some(&Storage::Unknown) {
                Storage::Unknown
            } else {
                Storage::read(*code, &mut details)?
            });
        }
        Ok((id, layout))
    }
}
