//! The part of a dialect that compares records with their rows, for a verification.

use crate::model::{Column, Target};

/// Records are written to a temporary table, so that the server converts their values just as it does for the real one.
/// In a comparison, that table is `given` and the real one is `stored`.
pub trait Comparisons {
    /// Returns the statements that make an empty temporary table anew. It has the target's columns, which all take
    /// nulls, and then the integer column `row_column`.
    fn create_scratch_table(&self, name: &str, target: &Target, row_column: &str) -> Vec<String>;

    /// The statement that ends a comparison's transaction, and empties the temporary table.
    fn end_comparison(&self) -> &'static str;

    /// Returns the condition that finds the stored row by one column of the key.
    fn has_same_key(&self, target: &Target, at: usize) -> String;

    /// Returns a condition that is true if the column's two values are the same, and otherwise false or null.
    fn has_same_value(&self, target: &Target, at: usize) -> String;

    /// Returns the text of a key's value, in the form that `row-keys` in `wit/verification.wit` describes.
    fn key_text(&self, column: &Column, value: &str) -> String;

    /// Returns what to sort a key's column by, so that it agrees with `keys_below`.
    fn key_order(&self, column: &Column) -> String {
        column.quoted.clone()
    }

    /// Returns the condition for the keys that sort before the one with these texts.
    fn keys_below(&self, columns: &[&Column], texts: &[String]) -> String;
}
