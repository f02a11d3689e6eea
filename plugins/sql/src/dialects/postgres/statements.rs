//! PostgreSQL's statements. Each column travels as one array of text, and is cast to its type on the server.

use std::ops::Range;

use ferrule_lib_sql::{Client, Fault, Quoting, SqlError, SqlResult, Statement};

use super::Postgres;
use crate::dialect::{Statements, joined};
use crate::model::{Cells, Kept, Operation, TableName, Target};

/// Returns a condition that is true, or else fails the statement. Plain SQL has no other way to raise an error.
fn guard(condition: &str) -> String {
    format!("1 / CAST({condition} AS integer) = 1")
}

fn name(target: &Target, at: usize) -> String {
    target.columns[at].quoted.clone()
}

/// Returns a column's parameter, cast to its type.
fn given(target: &Target, at: usize) -> String {
    format!("CAST(given.c{at} AS {})", target.columns[at].cast)
}

fn matches_key(target: &Target) -> String {
    joined(0..target.key_len, " AND ", |at| format!("stored.{} = {}", name(target, at), given(target, at)))
}

/// Matches one of the rows that have all the values. They are compared as text, because some types have no equality.
fn matches_one_row(target: &Target) -> String {
    let is_same = |at: usize| {
        let column = &target.columns[at];
        // A source may space the same JSON differently in a snapshot and in its log.
        let is_json = column.cast == "json" || target.json_as_text.contains(&at);
        let ty = if is_json { "jsonb" } else { &column.declared };
        format!(
            "CAST(twin.{} AS {ty})::text IS NOT DISTINCT FROM CAST({} AS {ty})::text",
            column.quoted,
            given(target, at)
        )
    };
    let twins = format!("{} AS twin WHERE {}", target.table, joined(0..target.key_len, " AND ", is_same));
    format!("(stored.tableoid, stored.ctid) = (SELECT twin.tableoid, twin.ctid FROM {twins} LIMIT 1)")
}

/// Returns the expression for a column, which reads what the row keeps from the stored row.
fn value(target: &Target, at: usize) -> String {
    let stored =
        || format!("(SELECT {} FROM {} AS stored WHERE {})", name(target, at), target.table, matches_key(target));
    let with_member = |document: String, member: &String| {
        format!("{document} || jsonb_build_object({0}, {1} -> {0})", Postgres.literal(member), stored())
    };
    target.kept.iter().fold(given(target, at), |value, kept| match kept {
        Kept::Column(column) if *column == at && target.key_len > 0 => stored(),
        Kept::Members(column, members) if *column == at => members.iter().fold(value, with_member),
        _ => value,
    })
}

fn insert(target: &Target, rows: &str) -> String {
    let written = || (0..target.columns.len()).filter(|at| !target.columns[*at].is_generated);
    let sql = format!(
        "INSERT INTO {} AS existing ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {rows}",
        target.table,
        joined(written(), ", ", |at| name(target, at)),
        joined(written(), ", ", |at| value(target, at))
    );
    if !target.needs_stored_row {
        return sql;
    }
    let is_stored = format!("EXISTS (SELECT FROM {} AS stored WHERE {})", target.table, matches_key(target));
    format!("{sql} WHERE {}", guard(&is_stored))
}

fn statement(target: &Target) -> String {
    let Target { table, columns, key_len, .. } = target;
    // In FROM, each `unnest` would first copy its array into a temporary store.
    let unnested = joined(0..columns.len(), ", ", |at| format!("unnest(${}) AS c{at}", at + 1));
    let source = format!("(SELECT {unnested}) AS given");
    // An update cannot set an identity, so the row must have it already.
    let (identities, changed): (Vec<_>, Vec<_>) = (*key_len..columns.len()).partition(|at| columns[*at].is_identity);
    match target.operation {
        Operation::Insert => insert(target, &source),
        Operation::Upsert => {
            let changes = joined(&changed, ", ", |at| format!("{0} = EXCLUDED.{0}", name(target, *at)));
            let is_same = |at: &usize| guard(&format!("existing.{0} = EXCLUDED.{0}", name(target, *at)));
            let action = match (changed.is_empty(), identities.is_empty()) {
                (true, _) => "NOTHING".into(),
                (false, true) => format!("UPDATE SET {changes}"),
                (false, false) => format!("UPDATE SET {changes} WHERE {}", joined(&identities, " AND ", is_same)),
            };
            let keys = joined(0..*key_len, ", ", |at| name(target, at));
            format!("{} ON CONFLICT ({keys}) DO {action}", insert(target, &source))
        }
        Operation::Update | Operation::UpdateOne => {
            let found =
                if target.operation == Operation::Update { matches_key(target) } else { matches_one_row(target) };
            let is_same = |at: &usize| {
                let guard = guard(&format!("stored.{} = {}", name(target, *at), given(target, *at)));
                format!(" AND CASE WHEN {found} THEN {guard} END")
            };
            let condition = format!("{found}{}", joined(&identities, "", is_same));
            match joined(changed, ", ", |at| format!("{} = {}", name(target, at), value(target, at))).as_str() {
                "" => format!("SELECT FROM {table} AS stored, {source} WHERE {condition}"),
                changes => format!("UPDATE {table} AS stored SET {changes} FROM {source} WHERE {condition}"),
            }
        }
        Operation::Delete => format!("DELETE FROM {table} AS stored USING {source} WHERE {}", matches_key(target)),
        Operation::DeleteOne => {
            format!("DELETE FROM {table} AS stored USING {source} WHERE {}", matches_one_row(target))
        }
    }
}

/// Whether PostgreSQL fails to cast any of these cells to its column's type.
fn is_refused(client: &mut dyn Client, target: &Target, row: &Cells, indexes: Range<usize>) -> SqlResult<bool> {
    let casts = joined((1..).zip(&target.columns[indexes.clone()]), ", ", |(number, column): (usize, _)| {
        format!("CAST(CAST($1[{number}] AS {}) AS {})", column.cast, column.declared)
    });
    let statement = Statement { sql: format!("SELECT {casts}"), arrays: vec![indexes.map(|at| row.get(at)).collect()] };
    client.run("SAVEPOINT casts")?;
    let outcome = client.execute(&[statement]);
    if let Err(outage @ SqlError { fault: Fault::Outage, .. }) = outcome {
        return Err(outage);
    }
    client.query("ROLLBACK TO SAVEPOINT casts; RELEASE SAVEPOINT casts")?;
    Ok(outcome.is_err())
}

impl Statements for Postgres {
    fn write_rows<'a>(&self, target: &Target, rows: Vec<&'a Cells>) -> Statement<'a> {
        let arrays = (0..target.columns.len()).map(|at| rows.iter().map(|row| row.get(at)).collect()).collect();
        Statement { sql: statement(target), arrays }
    }

    fn empty_table(&self, table: &TableName) -> String {
        format!("TRUNCATE TABLE {}", table.quoted)
    }

    fn ignore_duplicate(&self, _: &str) -> String {
        "ON CONFLICT DO NOTHING".into()
    }

    fn null_safe_equals(&self) -> &'static str {
        "IS NOT DISTINCT FROM"
    }

    fn check_constraints_at_once(&self) -> Option<&'static str> {
        Some("SET CONSTRAINTS ALL IMMEDIATE")
    }

    fn is_guard_error(&self, message: &str) -> bool {
        message.ends_with("(SQLSTATE 22012)")
    }

    fn explain_guard(&self, target: &Target) -> Option<String> {
        let table = &target.table;
        let name = &target.columns[target.key_len..].iter().find(|column| column.is_identity)?.quoted;
        Some(format!(
            "column {name} of {table} is an identity, which an update cannot change. \
             Run ALTER TABLE {table} ALTER {name} SET GENERATED BY DEFAULT"
        ))
    }

    /// Halves the columns until one is left whose value cannot be cast.
    fn find_refused_column(
        &self,
        client: &mut dyn Client,
        target: &Target,
        row: &Cells,
        message: &str,
    ) -> SqlResult<Option<usize>> {
        // The error of any constraint but a domain's names its column itself.
        if !["(SQLSTATE 22", "(SQLSTATE 42", "value for domain"].iter().any(|words| message.contains(words)) {
            return Ok(None);
        }
        let mut suspects = 0..target.columns.len();
        while suspects.len() > 1 {
            let middle = suspects.start + suspects.len() / 2;
            if is_refused(client, target, row, suspects.start..middle)? {
                suspects.end = middle;
            } else {
                suspects.start = middle;
            }
        }
        Ok(is_refused(client, target, row, suspects.clone())?.then_some(suspects.start))
    }
}
