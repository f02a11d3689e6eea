//! What the catalogue says about a column and its type.

use std::rc::Rc;

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataType {
    pub name: String,
    /// It is `None` for a built-in type, and for one from an extension that we know.
    pub schema: Option<String>,
    /// A domain's base type, and its modifier.
    pub base: Option<(Rc<Self>, i32)>,
    /// An array's item type.
    pub item: Option<Rc<Self>>,
    /// An enum's labels.
    pub labels: Option<Vec<String>>,
}

impl DataType {
    /// The name is empty for a user's type, since it says nothing of the values.
    pub fn standard_name(&self) -> &str {
        if self.schema.is_none() { &self.name } else { "" }
    }
}

/// What a table's rows got when a column was added.
#[derive(Clone, Debug, PartialEq)]
pub enum Filling {
    Null,
    Text(String),
    /// Each row got the result of the column's default.
    Default,
    Computed,
}

/// A column, which the catalogue calls an attribute.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub is_required: bool,
    pub is_generated: bool,
    /// The default, as an SQL expression.
    pub default: Option<String>,
    /// The dimensions that an array is declared with. The server does not enforce them.
    pub dimensions: i32,
    pub comment: Option<String>,

    #[serde(skip)]
    pub data_type: Rc<DataType>,
    /// The column's index in the rows that the server sends.
    #[serde(skip)]
    pub index: usize,
    /// It is `None` unless the column was added while the table was followed.
    #[serde(skip)]
    pub filling: Option<Filling>,
    /// A null item has been seen in this enum array.
    #[serde(skip)]
    pub has_null_items: bool,
    /// The column is generated, and the log does not have it.
    #[serde(skip)]
    pub is_unpublished: bool,
    /// The value is not available, so the events have no field for it.
    #[serde(skip)]
    pub is_left_out: bool,
}
