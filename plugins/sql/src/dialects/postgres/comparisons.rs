//! Compares records with PostgreSQL's rows.

use ferrule_lib_sql::Quoting;

use super::Postgres;
use crate::dialect::{Comparisons, joined};
use crate::model::{Column, Target};

/// Two values of these types are the same if they are equal. Other types have no equality, or a loose one.
const EXACT_TYPES: [&str; 12] = [
    "smallint",
    "integer",
    "bigint",
    "numeric",
    "real",
    "double precision",
    "boolean",
    "date",
    "timestamp without time zone",
    "timestamp with time zone",
    "uuid",
    "bytea",
];

impl Comparisons for Postgres {
    fn create_scratch_table(&self, name: &str, target: &Target, row_column: &str) -> Vec<String> {
        let columns = joined(&target.columns, ", ", |column| column.quoted.clone());
        vec![
            // The planner knows nothing of a temporary table, and would read all of the real one for each batch.
            "SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off".into(),
            "SET DateStyle = ISO; SET extra_float_digits = 3".into(),
            format!("DROP TABLE IF EXISTS pg_temp.{name}"),
            format!(
                "CREATE TEMPORARY TABLE {name} ON COMMIT DELETE ROWS AS SELECT {columns}, 0 AS {row_column} FROM {} WITH NO DATA",
                target.table
            ),
        ]
    }

    fn end_comparison(&self) -> &'static str {
        "COMMIT"
    }

    fn has_same_key(&self, target: &Target, at: usize) -> String {
        format!("stored.{0} = given.{0}", target.columns[at].quoted)
    }

    fn has_same_value(&self, target: &Target, at: usize) -> String {
        let Column { quoted: name, cast, .. } = &*target.columns[at];
        if EXACT_TYPES.contains(&cast.as_str()) {
            return format!("(stored.{name} IS NOT DISTINCT FROM given.{name})");
        }
        let has_same_text = format!("(stored.{name}::text COLLATE \"C\" IS NOT DISTINCT FROM given.{name}::text)");
        // A source may spell the same JSON differently in a snapshot and in its log.
        if cast.starts_with("json") && !cast.ends_with("[]") || target.json_as_text.contains(&at) {
            return format!("CASE WHEN {has_same_text} THEN true ELSE stored.{name}::jsonb = given.{name}::jsonb END");
        }
        has_same_text
    }

    fn key_text(&self, column: &Column, value: &str) -> String {
        match column.cast.as_str() {
            "bytea" => format!("chr(92) || 'x' || encode({value}, 'hex')"),
            "boolean" => format!("{value}::integer::text"),
            "timestamp with time zone" => format!("({value} AT TIME ZONE 'UTC')::text"),
            _ => format!("{value}::text"),
        }
    }

    fn keys_below(&self, columns: &[&Column], texts: &[String]) -> String {
        let literal = |(column, text): (&&Column, &String)| match column.cast.as_str() {
            "timestamp with time zone" => format!("{}::timestamp AT TIME ZONE 'UTC'", self.literal(text)),
            _ => self.literal(text),
        };
        let names = joined(columns, ", ", |column| column.quoted.clone());
        format!("({names}) < ({})", joined(columns.iter().zip(texts), ", ", literal))
    }
}
