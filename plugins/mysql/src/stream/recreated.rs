//! Sends a truncate when a new table takes the name of a dropped or renamed one, as when a dump is restored.
//!
//! The drop itself sends nothing, so a copy outlives its source. Without the truncate, it would mix the rows of both tables.

use ferrule_sdk::prelude::*;

use super::statements::send_truncate;
use super::unlogged::renamed_into_capture;
use crate::capture::Capture;
use crate::capture::schema_change::AppliedAction;
use crate::capture::source_block::SourceInfo;
use crate::columns::definition::TableId;
use crate::ddl::{Action, Tokens};

/// gh-ost and pt-online-schema-change move a table to such a name when they swap it for a copy with the same rows.
fn is_online_schema_change(from: &TableId, to: &TableId) -> bool {
    let suffix = to.table.trim_start_matches('_').strip_prefix(from.table.trim_start_matches('_'));
    to.table.starts_with('_') && suffix.is_some_and(|suffix| suffix.ends_with("_del") || suffix == "_old")
}

/// Call it before the action is applied to the history.
pub fn remember_drops(capture: &mut Capture, action: &Action<'_>, tokens: &Tokens<'_>) {
    let replaces = tokens.cursor().eat("CREATE OR REPLACE");
    let history = &capture.history;
    let in_database = |name: &str| history.ids().filter(|id| id.database == name).cloned().collect();
    let dropped: Vec<TableId> = match action {
        Action::DropTable(id) => vec![id.clone()],
        Action::CreateTable { id, .. } | Action::CopyTable { id, .. } if replaces => vec![id.clone()],
        Action::DropDatabase(name) => in_database(name),
        Action::CreateDatabase { name, .. } if replaces => in_database(name),
        _ if let Some((from, to)) = action.renamed()
            && from != to
            && !is_online_schema_change(from, to) =>
        {
            vec![from.clone()]
        }
        _ => return,
    };
    for id in dropped {
        if capture.history.has(&id) && capture.settings.captures(&id) {
            capture.history.remember_dropped(id);
        }
    }
}

pub fn truncate_if_recreated(
    capture: &mut Capture,
    out: &mut SourceBatch,
    applied: &AppliedAction<'_>,
    source: &SourceInfo<'_>,
) -> Result<()> {
    let (id, sends_all_rows) = match applied.action {
        Action::CreateTable { id, .. } | Action::CopyTable { id, .. } if applied.has_changed_definition => (id, true),
        action if let Some((_, to)) = action.renamed() => {
            (to, renamed_into_capture(&capture.settings, action).is_some())
        }
        _ => return Ok(()),
    };
    if sends_all_rows && capture.history.was_dropped(id) && capture.history.get(id).is_some() {
        send_truncate(capture, out, id, source)?;
    }
    capture.history.forget_dropped(id);
    Ok(())
}
