//! A column as the database declares it.

use super::cell::Cell;
use super::kind::Kind;

/// What a table's rows got when a column was added.
#[derive(Clone)]
pub enum InitialValue {
    Known(Cell<'static>),
    /// The server computed a value for each row.
    Unknown,
}

pub struct Column {
    pub name: String,
    /// The names that the log has shown it to have before, the oldest first.
    pub former_names: Vec<String>,
    pub kind: Kind,
    pub is_optional: bool,
    /// It is [`Cell::Null`] if the column has no default.
    pub default: Cell<'static>,
    /// It is `None` unless the connector has seen the column being added.
    pub initial_value: Option<InitialValue>,
    pub comment: Option<String>,
    /// The database's own name for the type.
    pub type_name: String,
    pub length: Option<u32>,
    pub scale: Option<u32>,
}

impl Column {
    /// The column's name, qualified by each of its table's names.
    pub(crate) fn qualified_names(&self, table_names: &[String]) -> Vec<String> {
        table_names.iter().map(|table| format!("{table}.{}", self.name)).collect()
    }
}
