//! Chooses the tables that a snapshot reads.

use std::collections::VecDeque;
use std::rc::Rc;

use ferrule_lib_capture_driver::SnapshotRequest;
use ferrule_lib_capture_relational::{PlannedTable, SnapshotPlan};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::{Capture, masks};
use crate::catalogue::{Catalogue, labels};
use crate::columns::definition::{Definition, TableId};

pub type DefinedTable = (TableId, Rc<Definition>);

/// It also resolves the labels of the catalogue's captured tables, and assigns their topics.
pub fn plan_snapshot(
    capture: &mut Capture,
    catalogue: &mut Catalogue,
    request: Option<&SnapshotRequest>,
) -> Result<SnapshotPlan<DefinedTable>> {
    let settings = capture.settings.clone();
    for (id, table) in catalogue.tables.iter_mut().filter(|(id, _)| settings.captures(id)) {
        if let Some(in_history) = capture.history.get(id) {
            masks::check_renamed_columns(&settings, id, in_history)?;
        }
        if let Ok(definition) = &mut table.definition
            && let Some(resolved) = labels::resolve(&settings, id, definition)?
        {
            *definition = resolved.into();
        }
    }
    let captured = Vec::from_iter(catalogue.tables.iter().filter(|(id, _)| settings.captures(id)));
    capture.events.assign_topics(captured.iter().map(|(id, _)| (id.database.as_str(), id.table.as_str())))?;
    if request.is_none() {
        settings.snapshot.check_overrides(&Vec::from_iter(captured.iter().map(|(id, _)| id.to_string())))?;
    }
    if captured.is_empty() {
        runtime::log(Level::Warn, "no table is captured yet. Check the include lists, and that the user may SELECT");
    }
    let candidates = captured.into_iter().map(|(id, table)| {
        let has_key = table.definition.as_ref().is_ok_and(|definition| definition.has_primary_key);
        ((id, &table.definition), id.to_string(), table.estimated_rows, has_key)
    });
    let SnapshotPlan { tables: chosen, chunked } = settings.snapshot.plan(&settings.rules, request, candidates);
    let mut tables = VecDeque::new();
    for PlannedTable { table: (id, definition), name, estimated_rows, query } in chosen {
        match definition {
            Ok(definition) => {
                tables.push_back(PlannedTable { table: (id.clone(), definition.clone()), name, estimated_rows, query })
            }
            Err(reason) => capture.bad_schema(id, reason)?,
        }
    }
    Ok(SnapshotPlan { tables, chunked })
}
