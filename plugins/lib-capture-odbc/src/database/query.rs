//! Runs queries, with a limit on the rows that are held at once.

use ferrule_lib_sql::{Quoting, StandardQuoting};
use ferrule_sdk::odbc::{Datum as Sql, Form, Session};
use ferrule_sdk::prelude::*;

const MAX_ANSWER_BYTES: usize = 64 << 20;

/// One row of a query's answer.
pub type Values = Vec<Sql>;

/// Quotes a name as the SQL standard does, which all the dialects here follow.
pub fn quoted(name: &str) -> String {
    StandardQuoting.identifier(name)
}

/// Runs a query whose answer is expected to be small.
pub fn all_rows(session: &mut Session, sql: &str, parameters: &[Sql], columns: &[Form]) -> Result<Vec<Values>> {
    let (rows, is_all) = first_rows(session, sql, parameters, columns, MAX_ANSWER_BYTES)?;
    if !is_all {
        return Err(Error::fatal(format!(
            "an answer about the catalogue has more than {MAX_ANSWER_BYTES} bytes. Capture fewer tables"
        )));
    }
    Ok(rows)
}

/// Returns rows up to about `max_bytes`, but at least two if there are two, and whether those are all.
pub fn first_rows(
    session: &mut Session,
    sql: &str,
    parameters: &[Sql],
    columns: &[Form],
    max_bytes: usize,
) -> Result<(Vec<Values>, bool)> {
    session.query(sql, parameters, columns)?;
    let mut rows = Vec::new();
    let mut bytes = 0;
    while bytes < max_bytes || rows.len() < 2 {
        let more = session.fetch(u32::MAX, max_bytes.saturating_sub(bytes) as u32)?;
        if more.is_empty() {
            return Ok((rows, true));
        }
        bytes += more.iter().flatten().map(Sql::weight).sum::<usize>();
        rows.extend(more);
    }
    Ok((rows, false))
}

/// Runs a query whose answer may be large, and holds only one fetch of it at a time.
pub fn for_each_row(
    session: &mut Session,
    sql: &str,
    parameters: &[Sql],
    columns: &[Form],
    mut visit: impl FnMut(&Values) -> Result<()>,
) -> Result<()> {
    session.query(sql, parameters, columns)?;
    loop {
        let rows = session.fetch(u32::MAX, u32::MAX)?;
        if rows.is_empty() {
            return Ok(());
        }
        rows.iter().try_for_each(&mut visit)?;
    }
}
