//! Queries a table for values that the log does not have. They may be newer than the change, but then another change
//! follows.

use ferrule_lib_sql::{Client, Fault, PostgresQuoting, Quoting};
use ferrule_sdk::prelude::*;

use crate::capture::Capture;
use crate::catalogue::TableInfo;
use crate::wire::Field;

const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Lookup {
    Row(ferrule_lib_sql::Row),
    NoRow,
    /// The table or one of the columns has since been dropped or renamed.
    Altered,
}

pub fn await_visibility(capture: &mut Capture) -> Result<()> {
    let deadline = runtime::monotonic() + VISIBILITY_TIMEOUT;
    while !capture.are_streamed_changes_visible()? {
        if runtime::monotonic() > deadline || runtime::is_stopping() {
            return Err(Error::retriable(
                "a transaction is in the WAL but not yet visible. It may be waiting for a standby",
            ));
        }
        runtime::wait(Duration::from_millis(2));
    }
    Ok(())
}

/// `select` is a query without its WHERE, and `key` has columns with their values. The publication's row filter
/// applies.
pub fn find_row<'a>(
    capture: &mut Capture,
    table: &TableInfo,
    select: &str,
    key: impl Iterator<Item = (&'a str, Field<'a>)>,
) -> Result<Lookup> {
    let condition = |(column, field)| match field {
        Field::Text(text) => Some(format!(
            "{} = {}",
            PostgresQuoting.identifier(column),
            PostgresQuoting.literal(&String::from_utf8_lossy(text))
        )),
        _ => None,
    };
    let conditions: Option<Vec<_>> = key.map(condition).collect();
    let Some(mut conditions) = conditions.filter(|all| !all.is_empty()) else { return Ok(Lookup::NoRow) };
    let filter = capture.routing.tables.get(&table.oid).and_then(|table| table.selection.condition.as_ref());
    conditions.extend(filter.map(|filter| format!("({filter})")));
    await_visibility(capture)?;
    match capture.server()?.client.query(&format!("{select} WHERE {} LIMIT 1", conditions.join(" AND "))) {
        Err(error) if error.fault == Fault::Schema => Ok(Lookup::Altered),
        Err(error) if error.fault == Fault::Denied => Err(Error::fatal(format!(
            "a change of {} must be completed from the table: {}. Grant the user SELECT on it",
            table.name(),
            error.message
        ))),
        rows => Ok(rows?.pop().map_or(Lookup::NoRow, Lookup::Row)),
    }
}
