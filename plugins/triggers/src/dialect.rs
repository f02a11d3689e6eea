//! What the engine needs of a database besides its types. Its other statements are the same for all.

use ferrule_plugin_lib::capture::polled::{Declared, Settings, Shape, Values, Vendor};
use ferrule_sdk::odbc::{Datum as Sql, Form};
use ferrule_sdk::prelude::*;

use crate::names::Names;

/// The triggers and the table of images for one table, as long as its columns stay the same.
#[derive(Clone, PartialEq, Eq)]
pub struct Generation {
    pub number: i64,
    /// With the columns that are read.
    pub shape: Shape,
}

/// One of the connector's, as the catalogue has it.
#[derive(Clone, PartialEq, Eq)]
pub struct Trigger {
    pub table: Shape,
    pub name: String,
    pub generation: i64,
    pub is_working: bool,
}

pub trait Dialect: Vendor {
    const DEFAULT_SCHEMA: &str;
    const LONG_TEXT: &str;
    const UTC_NOW: &str;
    /// Takes the connector's schema twice. Gives an empty name if it exists, and those of its tables and sequences.
    const OBJECTS: &str;
    /// Takes the connector's schema. Gives each trigger's table's schema and name, its own name and definition, and 1 if it fires.
    const TRIGGERS: &str;
    const TRIGGERS_PER_TABLE: usize;
    /// What a user needs of a schema to reach its tables.
    const SCHEMA_PRIVILEGE: Option<&str>;

    /// It hands out ids in the order of asking, across sessions, and never one twice.
    fn create_sequence(names: &Names) -> String;

    /// `columns` are in parentheses, and the first is the key.
    fn create_queue(names: &Names, columns: &str) -> Vec<String>;

    /// They replace the table's earlier triggers. An image starts with `"id"`, and `"side"`: 0 before and 1 after.
    fn create_generation(names: &Names, generation: &Generation) -> Vec<String>;

    fn drop_trigger(names: &Names, trigger: &Trigger) -> String;

    fn drop_generation(names: &Names, number: i64) -> Vec<String>;

    /// The first statements of a transaction that sees one state of the database throughout.
    fn begin_view(tables: &[&Shape]) -> Vec<String>;

    /// How the rest of an image is read.
    fn image_columns(columns: &[Declared], settings: &Settings) -> Vec<(String, Form)>;

    /// Each value of that with its column's name.
    fn image(columns: &[Declared], values: Values) -> Result<Vec<(String, Sql)>>;

    fn literal(text: &str) -> String;
}
