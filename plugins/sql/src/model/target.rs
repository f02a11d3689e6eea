//! What is written, and to which columns.

use std::collections::HashMap;
use std::rc::Rc;

use super::cells::Cells;
use super::column::Column;

const MAX_VARIANTS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Upsert,
    Update,
    Delete,
    /// For a table with no key, these two change one of the rows that have all the values from before the change.
    UpdateOne,
    DeleteOne,
}

impl Operation {
    pub fn finds_row_by_values(self) -> bool {
        matches!(self, Self::UpdateOne | Self::DeleteOne)
    }
}

/// A stored value that stays as it is, because the change has only Debezium's placeholder for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kept {
    Column(usize),
    /// These members of the JSON object in a column.
    Members(usize, Vec<String>),
}

/// One operation on some columns of one table. Rows that have the same target can share a statement.
#[derive(Clone)]
pub struct Target {
    /// The table's quoted name.
    pub table: String,
    pub operation: Operation,
    /// The `key_len` columns that find the row come first.
    pub columns: Vec<Rc<Column>>,
    pub key_len: usize,
    /// Whether a change may replace an earlier one to its key, as `use.reduction.buffer` asks.
    pub reduces: bool,
    /// Whether a key must match exactly, even where its collation compares loosely.
    pub has_exact_keys: bool,
    /// Whether the source's table has no key, so that a change which came twice would be made twice.
    pub is_keyless: bool,
    /// The indexes of the text columns whose fields are JSON. A source may spell one document differently in its
    /// snapshot and in its log, so a row that is found by its values must match these as JSON.
    pub json_as_text: Vec<usize>,
    pub kept: Vec<Kept>,
    /// Whether the statement fails if there is no row to keep values from. Otherwise those values are null.
    pub needs_stored_row: bool,
}

impl Target {
    /// The reason for rejecting a change that has placeholders, when no row is stored.
    pub fn missing_row_reason(&self) -> String {
        let names = self.kept.iter().map(|kept| match kept {
            Kept::Column(at) => format!("column {}", self.columns[*at].quoted),
            Kept::Members(_, members) => format!("member {}", members.join(", ")),
        });
        format!(
            "the change has only the placeholder for the {}, and {} has no row to take the value from. Set REPLICA \
             IDENTITY FULL on the source's table and snapshot the row again, or set errors.strict=false to write null",
            Vec::from_iter(names).join(", "),
            self.table
        )
    }
}

/// A target, and a variant of it for each set of kept values, so that rows with the same set share a statement.
pub struct Targets {
    /// The target that keeps nothing.
    pub base: Rc<Target>,
    variants: HashMap<(Vec<Kept>, bool), Rc<Target>>,
}

impl Targets {
    pub fn new(base: Target) -> Self {
        Self { base: base.into(), variants: HashMap::new() }
    }

    /// With `is_strict`, the variant refuses to insert a row that would have nulls for its kept values.
    pub fn keeping(&mut self, kept: Vec<Kept>, is_strict: bool) -> Rc<Target> {
        if kept.is_empty() {
            return self.base.clone();
        }
        if self.variants.len() >= MAX_VARIANTS {
            self.variants.clear();
        }
        let needs_stored_row = is_strict && matches!(self.base.operation, Operation::Insert | Operation::Upsert);
        let variant = |(kept, _): &(Vec<Kept>, bool)| {
            Rc::new(Target { kept: kept.clone(), needs_stored_row, ..Target::clone(&self.base) })
        };
        self.variants.entry((kept, is_strict)).or_insert_with_key(variant).clone()
    }
}

pub enum Write {
    Row(Rc<Target>, Cells),
    /// A statement about a whole table, such as a truncate. No other write is moved across it.
    Table(String),
}
