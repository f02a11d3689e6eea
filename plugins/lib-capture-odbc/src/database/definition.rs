//! Tables and their columns, as the database's catalogue has them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::query::quoted;

/// It is stored, so a field may be added but never renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    /// The name is in upper case.
    pub type_name: String,
    pub length: Option<u32>,
    pub scale: Option<i32>,
    pub is_optional: bool,
    pub place_in_key: Option<u32>,
}

impl ColumnDefinition {
    pub fn is_in_key(&self) -> bool {
        self.place_in_key.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableDefinition {
    pub schema: String,
    pub table: String,
    /// Other tables inherit from this one, as PostgreSQL allows.
    pub has_children: bool,
    pub columns: Vec<ColumnDefinition>,
}

impl TableDefinition {
    /// A table of which only the name is known so far.
    pub fn named(schema: &str, table: &str) -> Self {
        Self { schema: schema.into(), table: table.into(), ..Self::default() }
    }

    /// The name as the include lists have it.
    pub fn name(&self) -> String {
        format!("{}.{}", self.schema, self.table)
    }

    pub fn sql_name(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.table))
    }

    /// What follows FROM to read the table's own rows, and not its children's.
    pub(crate) fn own_rows(&self) -> String {
        format!("{}{}", if self.has_children { "ONLY " } else { "" }, self.sql_name())
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The names of the primary key's columns, in the key's order.
    pub fn key(&self) -> Vec<String> {
        let by_place = self.columns.iter().filter_map(|column| Some((column.place_in_key?, column.name.clone())));
        BTreeMap::from_iter(by_place).into_values().collect()
    }
}
