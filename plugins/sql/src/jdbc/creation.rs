//! Creates a table for a record's fields, or adds the columns that it lacks, if the config allows that.

use ferrule_lib_events::initial_value;
use ferrule_lib_sql::{Client, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use super::fields::Field;
use super::names::NameRegistry;
use super::renames;
use super::settings::JdbcSettings;
use crate::dialect::{DefaultForm, Dialect, FieldType, Renderer, SourceColumn};
use crate::model::{Column, Flavour, Kind, Limits};
use crate::tables::{Columns, Table};

const NUMERIC_TYPES: [&str; 6] = ["smallint", "integer", "bigint", "real", "double precision", "decimal"];

/// Returns `None` if the database has no type for the field.
fn column_type(dialect: &dyn Dialect, field: FieldType<'_>) -> Option<String> {
    match (field.schema.ty(), field.flavour) {
        (Type::Array(items), _) if field.kind() == Kind::Plain => {
            let items = FieldType { schema: items, ..field };
            dialect.array_type(&items, column_type(dialect, items))
        }
        (_, Flavour::Confluent) => dialect.confluent_type(&field),
        (_, Flavour::Debezium) => dialect.debezium_type(&field),
    }
}

/// The type that a field's column may be widened to. A plain string or bytes field states no length, and so has none.
pub fn widening_type(dialect: &dyn Dialect, field: FieldType<'_>) -> Option<String> {
    let ty = column_type(dialect, field)?;
    let has_length = matches!(dialect.limits(&ty), Limits::Text { .. } | Limits::Bytes { .. });
    (!has_length || !SourceColumn::of(field.schema).ty.is_empty()).then_some(ty)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ddl {
    CreateTable,
    /// The table's existing rows get the value that the source's rows got.
    AddColumn,
    /// The table's existing rows get a null, since their value is not known.
    AddNullableColumn,
}

#[derive(Clone, Copy)]
pub struct TableCreator<'a> {
    pub settings: &'a JdbcSettings,
    pub renderer: &'a Renderer,
    pub table: &'a Table,
}

impl TableCreator<'_> {
    /// Returns the table's columns, once it has one for each field.
    pub fn ensure_columns(
        &self,
        client: &mut dyn Client,
        names: &mut NameRegistry,
        fields: &[Field],
    ) -> SqlResult<Columns> {
        let table = self.table;
        let mut columns = match table.columns(client)? {
            Some(columns) => columns,
            None => self.create(client, fields)?,
        };
        let wanted = Vec::from_iter(fields.iter().map(|field| self.column_name(field)));
        while let Some(index) = wanted.iter().position(|name| columns.get(name).is_none()) {
            let name = &wanted[index];
            if let Some(column) = renames::present_column(client, names, table, &columns, &wanted, name)? {
                columns.add_former_name(name.clone(), column);
                continue;
            }
            let field = &fields[index];
            if self.settings.is_read_only {
                return Err(SqlError::fatal(format!("the table {table} has no column {name}")));
            }
            if let Some(old) = renames::logged_former_column(self.settings, table, &columns, field) {
                columns = self.rename(client, names, &old, name, renames::is_among(&columns, &wanted, &old))?;
                continue;
            }
            let fills_rows = !field.is_key && self.can_fill_rows(client, field)?;
            let definition = self.column_definition(
                client,
                field,
                if fills_rows { Ddl::AddColumn } else { Ddl::AddNullableColumn },
            )?;
            let add = format!("ALTER TABLE {table} ADD COLUMN {definition}");
            let missing = |remedy: String| SqlError::fatal(format!("the table {table} has no column {name}{remedy}"));
            let ty = self.column_type(client, field)?;
            if self.settings.is_strict
                && let Some(old) = renames::likely_former_column(table, &columns, &wanted, fields, index, &ty)
            {
                names.note_rename(client, table, &old.name, name)?;
                let rename = table.dialect.rename_column(client, &table.name, &old, name)?;
                return Err(missing(format!(
                    ", and the record lacks {} in its place.\nIf the column was renamed, run: ALTER TABLE {table} {rename}\nIf it is a new one, run: {add}",
                    old.name
                )));
            }
            if field.is_key {
                return Err(missing(
                    ", which is part of the key. Add it with a value for each row, and make it part of the primary key"
                        .into(),
                ));
            } else if !fills_rows {
                return Err(missing(format!(
                    ", and its rows have no value for that. To leave it null in them, run: {add}"
                )));
            } else if !self.settings.alters_tables {
                return Err(missing(format!(". Set {}, or run: {add}", self.enabling_setting(Ddl::AddColumn))));
            }
            columns = table.add_column(client, name, &definition)?;
        }
        Ok(columns)
    }

    fn can_fill_rows(&self, client: &mut dyn Client, field: &Field) -> SqlResult<bool> {
        let allows_old_rows = field.schema.is_optional() || field.schema.default_value() != Value::Null;
        if !self.settings.is_strict {
            return Ok(allows_old_rows);
        }
        let mut is_empty = || client.value(&format!("SELECT COUNT(*) FROM {}", self.table)).map(|count| count == "0");
        Ok(initial_value::read(&field.schema).is_some() || (allows_old_rows && is_empty()?))
    }

    /// If the record has a new column under the old name, older records would be taken for that one's.
    fn rename(
        &self,
        client: &mut dyn Client,
        names: &mut NameRegistry,
        old: &Column,
        name: &str,
        is_name_reused: bool,
    ) -> SqlResult<Columns> {
        let table = self.table;
        names.note_rename(client, table, &old.name, name)?;
        let sql = format!("ALTER TABLE {table} {}", table.dialect.rename_column(client, &table.name, old, name)?);
        if self.settings.alters_tables && !is_name_reused {
            return table.run_ddl(client, &sql, Some(name));
        }
        Err(SqlError::fatal(format!(
            "the table {table} has no column {name}, which the source has renamed from {}. To follow that, run: {sql}",
            old.name
        )))
    }

    fn create(&self, client: &mut dyn Client, fields: &[Field]) -> SqlResult<Columns> {
        let Self { table, settings, .. } = self;
        if settings.is_read_only {
            return Err(SqlError::fatal(format!("the table {table} does not exist")));
        }
        if !settings.creates_tables {
            let setting = self.enabling_setting(Ddl::CreateTable);
            return Err(SqlError::fatal(format!("the table {table} does not exist. Create it, or set {setting}")));
        }
        let mut elements = Vec::new();
        let mut keys = Vec::new();
        for field in fields {
            elements.push(self.column_definition(client, field, Ddl::CreateTable)?);
            if field.is_key {
                keys.push(table.dialect.identifier(&self.column_name(field)));
            }
        }
        if !keys.is_empty() {
            elements.push(format!("PRIMARY KEY ({})", keys.join(", ")));
        }
        let options = if settings.is_strict { table.dialect.unicode_table_options(client)? } else { "" };
        table.create(client, &format!("({}){options}", elements.join(", ")))
    }

    fn column_name(&self, field: &Field) -> String {
        field.column_name(self.settings, self.table.dialect)
    }

    fn enabling_setting(&self, ddl: Ddl) -> &'static str {
        match (self.settings.flavour, ddl) {
            (Flavour::Debezium, _) => "schema.evolution=basic",
            (Flavour::Confluent, Ddl::CreateTable) => "auto.create=true",
            (Flavour::Confluent, _) => "auto.evolve=true",
        }
    }

    fn column_type(&self, client: &mut dyn Client, field: &Field) -> SqlResult<String> {
        let field_type = field.field_type(self.settings);
        let ty = column_type(self.table.dialect, field_type).ok_or_else(|| {
            SqlError::fatal(format!(
                "there is no column type for the field {}. Flatten it or leave it out, or add a JSON column for it",
                field.name
            ))
        })?;
        self.table.dialect.available_type(client, field_type.kind(), ty)
    }

    fn column_definition(&self, client: &mut dyn Client, field: &Field, ddl: Ddl) -> SqlResult<String> {
        let dialect = self.table.dialect;
        let is_strict = self.settings.is_strict;
        let ty = self.column_type(client, field)?;
        let base_type = dialect.base_type(&ty);
        let fills_rows = ddl == Ddl::AddColumn && is_strict;
        let default = match ddl {
            Ddl::AddColumn if is_strict => field.initial_cell(self.renderer, &base_type),
            Ddl::AddNullableColumn => None,
            _ => field.default_cell(self.renderer, &base_type)?,
        };
        // Debezium gives the start of 1970 for a default of "now", which not every type can hold.
        let is_epoch = |cell: &String| cell.trim_matches('\'') == "1970-01-01 00:00:00";
        let default = default.filter(|cell| !is_epoch(cell) || dialect.holds_epoch(&base_type));
        let leaves_rows_null = fills_rows && default.is_none();
        let literal = default.map(|cell| {
            let is_number = NUMERIC_TYPES.contains(&base_type.as_str())
                && cell.bytes().all(|byte| byte.is_ascii_digit() || b"-.E".contains(&byte));
            if is_number { cell } else { dialect.inline_cell(&cell) }
        });
        let default = match (literal, dialect.default_form(&base_type)) {
            (Some(literal), DefaultForm::Literal) => format!(" DEFAULT {literal}"),
            (Some(literal), DefaultForm::Expression) if fills_rows => format!(" DEFAULT ({literal})"),
            _ => String::new(),
        };
        let collation =
            if is_strict { dialect.exact_collation(client, &base_type, field.is_key)? } else { String::new() };
        let is_nullable =
            (field.schema.is_optional() && !field.is_key) || leaves_rows_null || ddl == Ddl::AddNullableColumn;
        let nullability = if is_nullable { "NULL" } else { "NOT NULL" };
        Ok(format!("{} {ty}{collation}{default} {nullability}", dialect.identifier(&self.column_name(field))))
    }
}
