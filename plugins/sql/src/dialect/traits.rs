//! The trait, with one supertrait for each subject.

use ferrule_lib_sql::{Client, Endpoint, Quoting, Row, SqlError, SqlResult, Statement};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::comparisons::Comparisons;
use super::renderer::Renderer;
use super::type_names::FieldType;
use crate::model::{Cells, Column, Kind, Limits, Operation, TableName, Target};

/// A server does not notice a connection that dies silently, and would keep its transaction's locks for hours. The task
/// that takes over cannot know which session to end, so the server is told to end a transaction that is idle this long.
pub const MAX_IDLE_TRANSACTION_SECONDS: u32 = 20;

pub trait Dialect: Quoting + Catalogue + Types + Values + Statements + Comparisons {
    /// Cuts a name to the longest that the database takes.
    fn truncate_name<'a>(&self, name: &'a str) -> &'a str;

    /// Whether the database puts unquoted names in lower case.
    fn lowercases_unquoted_names(&self) -> bool;

    /// Whether two column names that differ only in case are one column, even when they are quoted.
    fn ignores_case_of_columns(&self) -> bool;

    /// Returns an expression that is equal for two names of one table.
    fn table_identity(&self, name: &str) -> String {
        self.literal(name)
    }

    /// Returns a form of the name that is equal for two names of one column.
    fn column_identity(&self, name: &str) -> String {
        let name = self.truncate_name(name);
        if self.ignores_case_of_columns() { name.to_lowercase() } else { name.into() }
    }

    /// Returns the statement that each new connection runs first.
    fn session_setup(&self, _is_strict: bool) -> Option<String> {
        None
    }

    /// Begins a transaction that may be idle for [`MAX_IDLE_TRANSACTION_SECONDS`].
    fn begin(&self, client: &mut dyn Client) -> SqlResult<()>;

    /// `statement` is `COMMIT` or `ROLLBACK`.
    fn end_transaction(&self, client: &mut dyn Client, statement: &str) -> SqlResult<()> {
        client.run(statement).map(drop)
    }

    /// Whether a query's value is the boolean true.
    fn is_true(&self, value: &str) -> bool;
}

/// The column types of the tables that the sinks keep for themselves.
pub struct InternalTypes {
    /// Text that can be part of a primary key, and is compared exactly.
    pub key: &'static str,
    pub text: &'static str,
    pub json: &'static str,
}

/// How a new column of some type is given a default.
#[derive(PartialEq, Eq)]
pub enum DefaultForm {
    Literal,
    /// The default goes in parentheses, and only where the table's existing rows need it.
    Expression,
    Never,
}

/// Reads and changes the definitions of tables. A `base_type` is a type's name without its arguments.
pub trait Catalogue {
    /// Returns no columns if there is no such table.
    fn columns(&self, client: &mut dyn Client, table: &TableName) -> SqlResult<Vec<Column>>;

    fn internal_types(&self) -> InternalTypes;

    /// Returns `wanted`, or a substitute if this server lacks the extension that has it.
    fn available_type(&self, _client: &mut dyn Client, _kind: Kind, wanted: String) -> SqlResult<String> {
        Ok(wanted)
    }

    /// Returns the base type of a new column, as [`Column::cast`] will name it.
    fn base_type(&self, declared: &str) -> String {
        declared.split('(').next().unwrap_or_default().into()
    }

    fn default_form(&self, base_type: &str) -> DefaultForm;

    /// Whether the type can hold the very start of 1970.
    fn holds_epoch(&self, _base_type: &str) -> bool {
        true
    }

    /// Returns the clause that keeps a new column's different keys or labels apart, with a space before it.
    fn exact_collation(&self, _client: &mut dyn Client, _base_type: &str, _is_key: bool) -> SqlResult<String> {
        Ok(String::new())
    }

    /// Returns the options that let a new table hold any text, with a space before them.
    fn unicode_table_options(&self, _client: &mut dyn Client) -> SqlResult<&'static str> {
        Ok("")
    }

    fn lock_table(&self, table: &TableName) -> String;

    /// Returns the statement that ends `lock_table`, whether or not the statements in between have succeeded.
    fn unlock_table(&self) -> &'static str;

    /// Returns the clause of `ALTER TABLE` that changes a column's type and nothing else.
    fn change_type(
        &self,
        client: &mut dyn Client,
        table: &TableName,
        column: &Column,
        new_type: &str,
    ) -> SqlResult<String>;

    /// Returns the clause of `ALTER TABLE` that lets a column hold nulls.
    fn drop_not_null(&self, client: &mut dyn Client, table: &TableName, column: &Column) -> SqlResult<String>;

    /// Returns the clause of `ALTER TABLE` that gives a column another name.
    fn rename_column(
        &self,
        client: &mut dyn Client,
        table: &TableName,
        column: &Column,
        name: &str,
    ) -> SqlResult<String>;

    /// Whether the server's error says that this column got no value, and needs one.
    fn is_null_violation(&self, message: &str, column: &Column) -> bool;
}

/// Chooses column types. A method returns `None` if the database has no type for the field.
pub trait Types {
    /// `declared` is a type as the server shows it, or as it is written to create a column.
    fn limits(&self, declared: &str) -> Limits;

    /// The type that Debezium's sink creates, unless that would change values.
    fn debezium_type(&self, field: &FieldType<'_>) -> Option<String>;

    /// The type that Confluent's sink creates.
    fn confluent_type(&self, field: &FieldType<'_>) -> Option<String>;

    /// The type for an array. `item_type` is the type that one of its `items` would get.
    fn array_type(&self, items: &FieldType<'_>, item_type: Option<String>) -> Option<String>;

    /// The type that has these limits, which a column is widened to. They are those of a decimal, a time, a timestamp
    /// or a list of labels.
    fn type_with(&self, limits: &Limits) -> Option<String>;
}

/// Writes the values that [`Renderer`] cannot write alike for all databases. `column` is a [`Column::cast`].
pub trait Values {
    /// Whether a cell is bare text that is sent as a parameter. Otherwise it is an expression in the statement.
    fn binds_values(&self) -> bool;

    /// Appends a value that has no logical type, and is neither null nor an integer. `item` was read from `datum`.
    fn write_plain(
        &self,
        renderer: &Renderer,
        item: Item<'_>,
        datum: Datum<'_>,
        column: &str,
        out: &mut Vec<u8>,
    ) -> SqlResult<()>;

    /// Fails if the column would change a value that has no logical type. Most go on to [`Renderer::check_limits`].
    fn check_plain(
        &self,
        renderer: &Renderer,
        item: Item<'_>,
        datum: Datum<'_>,
        column: &Column,
        cell: &[u8],
    ) -> SqlResult<()>;

    /// The type that stores an instant, which it takes in the session's zone.
    fn instant_type(&self) -> &'static str;

    /// `sign` is negative for the infinite past.
    fn infinite_timestamp(&self, sign: i64) -> SqlResult<&'static str>;

    /// Returns a year outside 1 to 9999 as the database counts it, and what follows the timestamp to say so.
    fn year_and_era(&self, year: i64) -> (i64, &'static str) {
        (year, "")
    }

    /// Converts an ISO timestamp whose year has a sign, as Java writes one that four digits do not hold.
    fn timestamp_with_signed_year(&self, _text: &str) -> Option<String> {
        None
    }

    fn zoned_time(&self, renderer: &Renderer, text: &str, column: &str) -> SqlResult<String>;

    fn duration(&self, microseconds: i64, _column: &str) -> String {
        microseconds.to_string()
    }

    /// `digits` are zeros and ones.
    fn bits(&self, digits: String) -> String;

    /// Converts a point, if the column has a type of its own for points that is no geometry.
    fn native_point(&self, _renderer: &Renderer, _point: Datum<'_>, _column: &str) -> SqlResult<Option<String>> {
        Ok(None)
    }

    fn geometry(&self, srid: i64, wkb: &[u8], column: &str) -> String;

    fn vector(&self, json: String, column: &str) -> String;
}

/// Writes the statements that change rows, and explains their errors.
pub trait Statements {
    /// Returns one statement for all the rows.
    fn write_rows<'a>(&self, target: &Target, rows: Vec<&'a Cells>) -> Statement<'a>;

    fn max_rows_per_statement(&self, _operation: Operation) -> usize {
        usize::MAX
    }

    /// Returns a statement that removes all rows, and does not end the transaction.
    fn empty_table(&self, table: &TableName) -> String;

    /// Returns the clause that makes an insert do nothing if the key exists. `column` is any one that it writes.
    fn ignore_duplicate(&self, column: &str) -> String;

    /// The operator for equality that takes two nulls for equal.
    fn null_safe_equals(&self) -> &'static str;

    /// Returns the statement that makes deferred constraints fail at once, for the rest of the transaction.
    fn check_constraints_at_once(&self) -> Option<&'static str> {
        None
    }

    /// Whether an error was raised by a guard, which is a condition that `write_rows` has put into its statement.
    fn is_guard_error(&self, message: &str) -> bool;

    /// Explains the failure of any guard but that of [`Target::needs_stored_row`].
    fn explain_guard(&self, target: &Target) -> Option<String>;

    /// Finds the column whose value was refused, if the error's `message` does not name it. A transaction is open.
    fn find_refused_column(
        &self,
        _client: &mut dyn Client,
        _target: &Target,
        _row: &Cells,
        _message: &str,
    ) -> SqlResult<Option<usize>> {
        Ok(None)
    }
}

impl dyn Dialect {
    pub fn connect(&self, endpoint: &mut Endpoint, is_strict: bool) -> SqlResult<Box<dyn Client>> {
        let mut client = endpoint.connect()?;
        if let Some(sql) = self.session_setup(is_strict) {
            client.run(&sql)?;
        }
        Ok(client)
    }

    /// Makes a cell of text.
    pub fn text_cell(&self, text: &str) -> String {
        if self.binds_values() { text.into() } else { self.literal(text) }
    }

    /// Writes a cell into the text of a statement.
    pub fn inline_cell(&self, cell: &str) -> String {
        if self.binds_values() { self.literal(cell) } else { cell.into() }
    }
}

pub fn joined<T>(items: impl IntoIterator<Item = T>, separator: &str, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(separator)
}

/// Takes apart a row that describes a column. A null is empty.
pub fn texts<const N: usize>(row: Row) -> SqlResult<[String; N]> {
    let texts: Vec<_> = row.into_iter().map(Option::unwrap_or_default).collect();
    texts.try_into().map_err(|_| SqlError::protocol("a column's description is cut short"))
}
