//! The tables that the log has mapped to numbers, and what becomes of their rows.

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_sdk::prelude::*;

use super::unlogged::{CascadeParent, UnloggedChanges};
use crate::binlog::TableMap;
use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::columns::definition::TableId;
use crate::values::Storage;

/// Past this number, the maps are dropped at the end of a transaction. The next transaction maps its own tables again.
const MAX_MAPPED_TABLES: usize = 2000;
/// MariaDB logs the state of a sequence as a row of integers with these sizes.
const SEQUENCE_LAYOUT: [u8; 8] = [8, 8, 8, 8, 8, 8, 1, 8];

pub enum RowHandling {
    Decode(Rc<Decoder>),
    /// The table is captured, but its rows cannot be decoded for this reason.
    Undecodable(TableId, String),
    Ignore,
}

pub struct MappedTable {
    /// The body of the table map, which shows whether a later one is the same.
    event: Vec<u8>,
    pub handling: RowHandling,
    pub cascade_parent: Option<CascadeParent>,
}

#[derive(Default)]
pub struct TableMaps {
    by_number: HashMap<u64, MappedTable>,
}

impl TableMaps {
    pub fn get(&self, number: u64) -> Option<&MappedTable> {
        self.by_number.get(&number)
    }

    pub fn clear(&mut self) {
        self.by_number.clear();
    }

    pub fn clear_if_full(&mut self) {
        if self.by_number.len() > MAX_MAPPED_TABLES {
            self.clear();
        }
    }

    /// If the table's definition must be recovered first, this sets `capture.undefined_table` and adds nothing.
    pub fn add(&mut self, capture: &mut Capture, unlogged: &mut UnloggedChanges, body: &[u8]) -> Result<()> {
        let map = TableMap::new(body)?;
        let number = map.number;
        if self.get(number).is_some_and(|known| known.event == body) {
            return Ok(());
        }
        let (id, layout) = map.read(capture.folds_names)?;
        let cascade_parent = unlogged.cascade_parent(capture, &id, &layout)?;
        match choose_handling(capture, id.clone(), layout)? {
            Some(handling) => {
                self.by_number.insert(number, MappedTable { event: body.into(), handling, cascade_parent });
            }
            None => capture.undefined_table = Some(id),
        }
        Ok(())
    }
}

/// Returns `None` if the table's definition must be recovered first.
fn choose_handling(capture: &mut Capture, id: TableId, layout: Vec<Storage>) -> Result<Option<RowHandling>> {
    if !capture.settings.captures(&id) {
        return Ok(Some(RowHandling::Ignore));
    }
    let Some(definition) = capture.history.get(&id).cloned() else {
        let Some(reason) = capture.recovered.get(&id) else { return Ok(None) };
        // The recovery has found that it is no table.
        if capture.is_mariadb && !capture.history.has(&id) && layout == SEQUENCE_LAYOUT.map(Storage::Integer) {
            return Ok(Some(RowHandling::Ignore));
        }
        return Ok(Some(RowHandling::Undecodable(id, format!("its definition is not in the history, and {reason}"))));
    };
    let Some(mismatch) = Decoder::mismatch(&definition, &layout, capture.is_mariadb) else {
        capture.events.queue.remember_key(&id.to_string(), &[]);
        return Ok(Some(RowHandling::Decode(Decoder::new(capture, id, definition, layout)?.into())));
    };
    if capture.settings.snapshot.mode.is_recovery && !capture.recovered.contains_key(&id) {
        capture.history.set(&id, None);
        return Ok(None);
    }
    let remedy = "If DDL was kept out of the binlog, snapshot.mode=recovery reads the definition again";
    Ok(Some(RowHandling::Undecodable(id, format!("{mismatch}. {remedy}"))))
}
