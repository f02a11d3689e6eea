//! What DDL says about a table. These types are stored, so a field may be added but never renamed.

use std::fmt;

use ferrule_lib_sql::{MySqlQuoting, Quoting};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId {
    pub database: String,
    pub table: String,
}

impl TableId {
    pub fn quoted(&self) -> String {
        format!("{}.{}", MySqlQuoting.identifier(&self.database), MySqlQuoting.identifier(&self.table))
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    pub columns: Vec<Column>,
    /// The columns of the primary key, or else those of the first unique key.
    pub key: Vec<String>,
    pub has_primary_key: bool,
    pub charset: String,
    pub comment: Option<String>,
    /// The number of unique keys that are too long for an index. MariaDB logs a hidden hash column for each.
    pub hashed_keys: usize,
}

/// The types that are stored and sent alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// The number is the size in bytes.
    Integer(u8),
    Boolean,
    Year,
    Float,
    Double,
    Decimal,
    Date,
    Time,
    DateTime,
    Timestamp,
    Bit,
    /// A string of a fixed length. Like `Text`, it holds bytes if its character set is `binary`.
    Char,
    #[default]
    Text,
    Enum,
    Set,
    Json,
    Point,
    Geometry,
    Vector,
    Uuid,
    /// An IP address of this many bytes.
    Address(u8),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    /// The type as it was written, in capitals.
    pub type_name: String,
    pub jdbc_type: i32,
    pub family: Family,
    #[serde(skip_serializing_if = "is_default")]
    pub is_unsigned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub length: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub scale: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub charset: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    /// The indices of labels in which a `?` is known not to stand for another character.
    #[serde(skip_serializing_if = "is_default")]
    pub checked_labels: Vec<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_required: bool,

    #[serde(skip_serializing_if = "is_default")]
    pub auto_increments: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub has_on_update: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub default: Option<Literal>,
    #[serde(skip_serializing_if = "is_default")]
    pub comment: Option<String>,
    /// The qualified name under which it was last masked or excluded when DDL touched its table.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden_as: Option<String>,
    /// The last few names that it had before, the oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub former_names: Vec<String>,
    /// It is `None` unless the binlog has shown the column being added.
    #[serde(skip_serializing_if = "is_default")]
    pub filling: Option<Filling>,
}

/// What a table's rows got when a column was added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Filling {
    Null,
    Literal(Literal),
    Computed,
}

/// A column's default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Literal {
    /// A string, a number or a truth value.
    Text(String),
    Bits(String),
    Hex(String),
    /// A TIMESTAMP's default, with the seconds by which its session was ahead of UTC.
    Zoned(String, i32),
    Now,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Column names are compared in any letter case.
pub fn is_same_name(a: &str, b: &str) -> bool {
    a == b || a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

impl Definition {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| is_same_name(&column.name, name))
    }
}

impl Column {
    /// Call it when DDL has made this column of `old`.
    pub fn follow(&mut self, old: &Self) {
        const MAX_FORMER_NAMES: usize = 8;
        self.hidden_as.clone_from(&old.hidden_as);
        self.filling.clone_from(&old.filling);
        let earlier = old.former_names.iter().chain([&old.name]).filter(|name| !is_same_name(name, &self.name));
        self.former_names = earlier.cloned().collect();
        self.former_names.drain(..self.former_names.len().saturating_sub(MAX_FORMER_NAMES));
    }

    pub fn may_hold_emoji(&self) -> bool {
        matches!(self.charset.as_deref(), Some("utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" | "binary"))
    }

    /// Whether the server may have shown a `?` in place of an emoji.
    #[inline]
    pub fn is_unsure_of_label(&self, index: usize) -> bool {
        self.labels.get(index).is_some_and(|label| label.contains('?'))
            && self.may_hold_emoji()
            && !self.checked_labels.contains(&index)
    }

    pub fn unsure_labels(&self) -> impl Iterator<Item = usize> {
        (0..self.labels.len()).filter(|index| self.is_unsure_of_label(*index))
    }

    /// Whether it may hold `0000-00-00`.
    pub fn is_date(&self) -> bool {
        matches!(self.family, Family::Date | Family::DateTime | Family::Timestamp)
    }

    pub fn is_binary(&self) -> bool {
        matches!(self.family, Family::Char | Family::Text) && self.charset.as_deref() == Some("binary")
    }
}
