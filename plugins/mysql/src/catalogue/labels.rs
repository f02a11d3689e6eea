//! Reads the true labels and defaults of columns that may have an emoji in them.
//!
//! The server shows definitions in a character set that lacks emoji, and puts a `?` for each. The binlog has only a
//! label's number.

use ferrule_lib_sql::{Client, Fault, MySqlQuoting, Quoting, SqlResult};
use ferrule_sdk::prelude::*;

use crate::columns::definition::{Column, Definition, Family, Literal, TableId};
use crate::server::Server;
use crate::settings::Settings;

/// At most this many distinct values of a SET are searched for its labels.
const MAX_VALUES: usize = 10_000;

/// Returns the definition with the labels and defaults that the server could confirm, or `None` if nothing changed.
pub fn resolve(settings: &Settings, id: &TableId, definition: &Definition) -> Result<Option<Definition>> {
    let is_unsure = |column: &Column| column.unsure_labels().next().is_some() || unsure_default(column).is_some();
    if !settings.is_strict || !definition.columns.iter().any(is_unsure) {
        return Ok(None);
    }
    let mut server = Server::connect(settings)?;
    server.limit_lock_wait(settings)?;
    let mut resolved = definition.clone();
    for column in resolved.columns.iter_mut().filter(|column| is_unsure(column)) {
        match resolve_column(&mut server, id, column) {
            Err(error) if error.fault == Fault::Outage => return Err(error.into()),
            // The table may be gone. That matters only once a row has such a label.
            _ => {}
        }
    }
    Ok(Some(resolved).filter(|resolved| resolved != definition))
}

fn unsure_default(column: &Column) -> Option<&str> {
    match &column.default {
        Some(Literal::Text(text)) if column.may_hold_emoji() && text.contains('?') => Some(text),
        _ => None,
    }
}

/// The table may have been altered since, so an answer counts only if it fits.
fn is_shown_as(text: &str, shown: &str) -> bool {
    text.chars().map(|character| if character.len_utf8() == 4 { '?' } else { character }).eq(shown.chars())
}

fn resolve_column(server: &mut Server, id: &TableId, column: &mut Column) -> SqlResult<()> {
    for [number, text] in values(server, id, column)? {
        let Ok(number) = number.parse::<u64>() else { continue };
        let labels: Vec<(usize, &str)> = match column.family {
            Family::Set => (0..64).filter(|at| number >> at & 1 == 1).zip(text.split(',')).collect(),
            _ => Vec::from_iter((number as usize).checked_sub(1).map(|at| (at, text.as_str()))),
        };
        for (at, label) in labels {
            if column.is_unsure_of_label(at) && is_shown_as(label, &column.labels[at]) {
                column.labels[at] = label.into();
                column.checked_labels.push(at);
            }
        }
    }
    if let Some(shown) = unsure_default(column) {
        let name = MySqlQuoting.identifier(&column.name);
        let sql = format!("SELECT DEFAULT(t.{name}) FROM (SELECT 1) one LEFT JOIN {} t ON FALSE", id.quoted());
        let default = server.client.value(&sql)?;
        if is_shown_as(&default, shown) {
            column.default = Some(Literal::Text(default));
        }
    }
    Ok(())
}

/// Returns values of the column that have its unsure labels, each as a number and as text.
fn values(server: &mut Server, id: &TableId, column: &Column) -> SqlResult<Vec<[String; 2]>> {
    let number = |at: usize| if column.family == Family::Set { 1u64 << (at % 64) } else { at as u64 + 1 };
    let numbers: Vec<_> = column.unsure_labels().map(number).collect();
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    let list = |separator: &str| Vec::from_iter(numbers.iter().map(u64::to_string)).join(separator);
    let name = MySqlQuoting.identifier(&column.name);
    let table = id.quoted();
    if server.is_mariadb {
        // A recursive query's column keeps the type of its first part, so a number that is put into it becomes a label.
        return server.client.rows(&format!(
            "WITH RECURSIVE labels (n, label) AS (\
             SELECT CAST(0 AS UNSIGNED) | 0, t.{name} FROM (SELECT 1) one LEFT JOIN {table} t ON FALSE UNION ALL \
             SELECT wanted.n, wanted.n FROM labels, (SELECT {} AS n) wanted WHERE labels.n = 0) SELECT * FROM labels",
            list(" AS n UNION ALL SELECT ")
        ));
    }
    let copy = TableId { database: id.database.clone(), table: "ferrule_labels".into() }.quoted();
    match server.client.run(&format!("CREATE TEMPORARY TABLE {copy} SELECT {name} FROM {table} LIMIT 0")) {
        Ok(_) => {
            server.client.run(&format!("INSERT INTO {copy} VALUES ({})", list("), (")))?;
            let values = server.client.rows(&format!("SELECT CAST({name} AS UNSIGNED), {name} FROM {copy}"))?;
            server.client.run(&format!("DROP TEMPORARY TABLE {copy}"))?;
            Ok(values)
        }
        // Without that privilege, only the table's own rows can tell.
        Err(_) => {
            let (condition, limit) = match column.family {
                Family::Set => (format!("& ({}) <> 0", list(" | ")), MAX_VALUES),
                _ => (format!("IN ({})", list(", ")), numbers.len()),
            };
            let number = format!("CAST({name} AS UNSIGNED)");
            server.client.rows(&format!(
                "SELECT DISTINCT {number}, {name} FROM {table} WHERE {number} {condition} LIMIT {limit}"
            ))
        }
    }
}
