//! Compares records with the rows of MySQL and MariaDB.

use ferrule_lib_sql::Quoting;

use super::statements::exact_form;
use super::{MySql, json_text};
use crate::dialect::{Comparisons, joined};
use crate::model::{Column, Target};

fn is_binary(column: &Column) -> bool {
    column.cast.ends_with("binary") || column.cast.ends_with("blob")
}

fn is_number(column: &Column) -> bool {
    column.cast.ends_with("int") || matches!(column.cast.as_str(), "decimal" | "year" | "bit" | "double")
}

fn both(column: &Column) -> [String; 2] {
    ["stored", "given"].map(|table| format!("`{table}`.{}", column.quoted))
}

fn is_exactly_same(column: &Column) -> String {
    let [stored, given] = both(column).map(|value| exact_form(column, &value));
    format!("{stored} <=> {given}")
}

/// MySQL would compare a number with text as a double, and so lose digits.
fn key_literal(column: &Column, text: &str) -> String {
    match text.strip_prefix(r"\x") {
        Some(hex) if is_binary(column) && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => format!("X'{hex}'"),
        _ if is_number(column) && text.parse::<f64>().is_ok_and(f64::is_finite) => text.into(),
        _ => MySql.literal(text),
    }
}

impl Comparisons for MySql {
    fn create_scratch_table(&self, name: &str, target: &Target, row_column: &str) -> Vec<String> {
        let columns = joined(&target.columns, ", ", |column| format!("model.{}", column.quoted));
        vec![
            format!("DROP TEMPORARY TABLE IF EXISTS {name}"),
            // The outer join makes each column take nulls.
            format!(
                "CREATE TEMPORARY TABLE {name} ENGINE = InnoDB SELECT {columns}, 0 AS {row_column} \
                 FROM (SELECT 1) one LEFT JOIN {} model ON FALSE LIMIT 0",
                target.table
            ),
        ]
    }

    fn end_comparison(&self) -> &'static str {
        "ROLLBACK"
    }

    fn has_same_key(&self, target: &Target, at: usize) -> String {
        let column = &target.columns[at];
        let [stored, given] = both(column);
        // Only the plain comparison can use the index.
        let is_equal = format!("{stored} = {given}");
        if target.has_exact_keys && column.compares_loosely {
            format!("{is_equal} AND {}", is_exactly_same(column))
        } else {
            is_equal
        }
    }

    fn has_same_value(&self, target: &Target, at: usize) -> String {
        let column = &target.columns[at];
        let is_same = is_exactly_same(column);
        if !target.json_as_text.contains(&at) {
            return format!("({is_same})");
        }
        let [stored, given] = both(column);
        format!("({is_same} OR {})", json_text::is_same(&stored, &given))
    }

    fn key_text(&self, column: &Column, value: &str) -> String {
        match column.cast.as_str() {
            _ if is_binary(column) => format!("CONCAT(CHAR(92 USING ascii), 'x', LOWER(HEX({value})))"),
            "bit" => format!("{value} + 0"),
            _ => value.into(),
        }
    }

    /// These columns sort by their number, but are compared with text by their label.
    fn key_order(&self, column: &Column) -> String {
        match column.cast.as_str() {
            "enum" | "set" => format!("CONCAT({})", column.quoted),
            _ => column.quoted.clone(),
        }
    }

    /// MySQL uses no index for a comparison of rows, so this compares one column at a time.
    fn keys_below(&self, columns: &[&Column], texts: &[String]) -> String {
        let mut condition = "FALSE".to_owned();
        for (column, text) in columns.iter().zip(texts).rev() {
            let name = self.key_order(column);
            let value = key_literal(column, text);
            condition = format!("({name} < {value} OR {name} = {value} AND {condition})");
        }
        condition
    }
}
