//! Handles the events that hold SQL: DDL, truncates, and changes that should have been logged as rows.

use ferrule_lib_capture_relational::Change;
use ferrule_lib_common::settings::time_zone;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::unlogged::renamed_into_capture;
use crate::binlog::{QueryEvent, SessionVariables};
use crate::capture::schema_change::AppliedAction;
use crate::capture::source_block::SourceInfo;
use crate::capture::{Capture, masks};
use crate::columns::definition::TableId;
use crate::ddl;
use crate::ddl::{Action, Session, Statement};

/// Returns the statement's text, and the settings under which it ran.
pub fn decode_statement(capture: &mut Capture, query: &QueryEvent) -> Result<(String, Session)> {
    let SessionVariables { sql_mode, client_collation, server_collation, time_zone: zone, micros } =
        query.variables()?;
    let mut decoded = None;
    if !query.sql.is_ascii()
        && let Some(name) = capture.charsets.name(client_collation).map(str::to_owned)
    {
        // This fails if the statement has a binary string, which is text in no character set.
        decoded = capture.charsets.get(&capture.settings, &name)?.decode(&query.sql).ok();
    }
    let sql = decoded.unwrap_or_else(|| String::from_utf8_lossy(&query.sql));
    let database = String::from_utf8_lossy(&query.database);
    let started_at = i64::from(query.seconds) * 1_000_000 + i64::from(micros);
    let session = Session {
        started_at: jiff::Timestamp::from_microsecond(started_at).map_err(Error::fatal)?,
        database: if capture.folds_names { database.to_lowercase() } else { database.into() },
        sql_mode,
        server_charset: capture.charsets.name(server_collation).map(str::to_owned),
        zone: zone.and_then(|zone| time_zone("", Some(&zone)).ok()).unwrap_or(capture.settings.server_zone.clone()),
        folds_names: capture.folds_names,
        has_booleans: !capture.settings.is_strict,
    };
    Ok((sql.into(), session))
}

/// Describes the problem, if the statement may have changed rows of a captured table.
pub fn statement_logged_change(capture: &Capture, statement: &Statement<'_>) -> Option<String> {
    const REMEDY: &str = "Every session must have binlog_format=ROW";
    match statement {
        Statement::Dml(tables) => {
            // With several candidates, some are only words of the statement.
            let is_table = |id: &TableId| tables.len() == 1 || capture.history.has(id);
            let id = tables.iter().find(|id| is_table(id) && capture.settings.captures(id))?;
            Some(format!("a change to {id} is logged as a statement. {REMEDY}"))
        }
        Statement::Call(database) if capture.settings.captures_database(database) => {
            Some(format!("the changes of a function of {database} are logged as a statement. {REMEDY}"))
        }
        _ => None,
    }
}

pub fn apply_ddl<'a>(
    capture: &mut Capture,
    changes: &'a [(Action<'a>, String)],
    session: &Session,
) -> Vec<AppliedAction<'a>> {
    let mut applied = Vec::new();
    for (action, ddl) in changes {
        masks::note_masked_columns(capture, action);
        let has_changed_definition = ddl::apply(&mut capture.history, action, session);
        applied.push(AppliedAction { action, ddl, has_changed_definition });
        if let Some(id) = renamed_into_capture(&capture.settings, action) {
            runtime::log(Level::Info, format!("a table was renamed to {id}, so its rows will be read"));
            capture.events.queue.require([id.to_string()]);
        }
    }
    applied
}

/// If the table's definition must be recovered first, this sets `capture.undefined_table` and sends nothing.
pub fn send_truncate(
    capture: &mut Capture,
    out: &mut SourceBatch,
    id: &TableId,
    source: &SourceInfo<'_>,
) -> Result<()> {
    capture.events.forget_chunk(|table| table == id.to_string());
    if !capture.settings.captures(id) || capture.events.skips("t") {
        return Ok(());
    }
    if let Some(definition) = capture.history.get(id) {
        let table = capture.table(id, definition)?;
        let block = source.encode(&capture.events, &id.database, Some(&id.table));
        capture.events.send(out, &table, Change::Truncate, &[&block])
    } else if let Some(reason) = capture.recovered.get(id) {
        capture.bad_schema(id, reason)
    } else {
        capture.undefined_table = Some(id.clone());
        Ok(())
    }
}
