//! Matches the fields of one shape of record to a table's columns, and makes rows of such records.

use std::collections::HashMap;

use ferrule_lib_common::values::{children, item};
use ferrule_lib_events::{extra_micros, put};
use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::model::text;
use ferrule_sdk::prelude::*;

use super::creation::{TableCreator, widening_type};
use super::fields::{Field, Origin, RowRequest, written_fields};
use super::names::NameRegistry;
use super::settings::JdbcSettings;
use crate::dialect::{Renderer, is_text_type};
use crate::model::{Cells, Column, Kept, Kind, Operation, Target, Targets, Write, copy_cell};
use crate::tables::Table;

struct FieldLayout {
    field: Field,
    kind: Kind,
    /// The cell that replaces a null.
    default: Option<String>,
    /// Whether the column may be unable to hold one of the field's values.
    needs_check: bool,
    /// What the operator is told to do about a value that does not fit, once widening was ruled out.
    remedy: Option<String>,
}

pub struct RowLayout {
    pub table: Table,
    targets: Targets,
    /// There is one for each of the target's columns.
    fields: Vec<FieldLayout>,
}

/// Why a record cannot become a row.
pub struct RowError {
    /// The index of the column that is too narrow, if that is the reason.
    narrow_column: Option<usize>,
    error: SqlError,
}

/// Fails if two fields would share a column, whether both are of this record or, where a name is cut, one is not.
fn claim_columns(
    client: &mut dyn Client,
    TableCreator { settings, table, .. }: TableCreator<'_>,
    names: &mut NameRegistry,
    fields: &[Field],
) -> SqlResult<()> {
    let dialect = table.dialect;
    let mut owners = HashMap::new();
    for field @ Field { name, .. } in fields {
        let full_name = field.full_column_name(settings, dialect);
        let column = dialect.column_identity(&full_name);
        let earlier_owner = owners.insert(column.clone(), name);
        if let Some(other) = earlier_owner.filter(|other| *other != name) {
            let quoting_helps = !settings.quotes_names
                && !dialect.ignores_case_of_columns()
                && dialect.truncate_name(other) != dialect.truncate_name(name);
            let or_quote = if quoting_helps { ", or have identifiers quoted" } else { "" };
            return Err(SqlError::fatal(format!(
                "the fields {other} and {name} would both be written to the column {column} of {table}. \
                 Rename one of them, as with ReplaceField{or_quote}"
            )));
        }
        // A longer name could be cut to this one if the widest character does not fit after it.
        let longer = format!("{full_name}\u{10000}");
        if dialect.truncate_name(&longer) != longer {
            names.claim(client, table, &column, &full_name.to_lowercase())?;
        }
    }
    Ok(())
}

fn column_error(target: &Target, column: &Column, reason: &str) -> SqlError {
    SqlError::bad_row(format!("column {} of {}, of type {}: {reason}", column.quoted, target.table, column.declared))
}

/// Gives a time in microseconds, if the JDBC source has sent its last digits in a header.
fn with_extra_micros(record: SinkRecord<'_>, layout: &FieldLayout, datum: Datum<'_>) -> Option<(Kind, Vec<u8>)> {
    let kind = layout.kind.in_micros()?;
    let (_, extra) = extra_micros::read(*record).find(|(name, _)| *name == layout.field.name)?;
    let micros = item(datum).ok()?.integer()?.checked_mul(1000)?.checked_add(extra)?;
    let mut packed = Vec::new();
    put(&mut packed, Item::Int64(micros));
    Some((kind, packed))
}

impl RowLayout {
    pub fn new(
        client: &mut dyn Client,
        creator: TableCreator<'_>,
        names: &mut NameRegistry,
        request: RowRequest<'_>,
    ) -> SqlResult<Self> {
        let TableCreator { settings, renderer, table } = creator;
        let (written, key_len) = written_fields(settings, request)?;
        claim_columns(client, creator, names, &written)?;
        // An update without a key has each field twice: as it was, and as it is.
        let distinct = if request.operation == Operation::UpdateOne { &written[key_len..] } else { &written[..] };
        let columns = creator.ensure_columns(client, names, distinct)?;
        let mut target = Target {
            table: table.to_string(),
            operation: request.operation,
            columns: Vec::new(),
            key_len: 0,
            reduces: settings.reduces,
            has_exact_keys: settings.is_strict,
            is_keyless: request.is_keyless,
            json_as_text: Vec::new(),
            kept: Vec::new(),
            needs_stored_row: false,
        };
        let mut fields = Vec::new();
        for (index, field) in written.into_iter().enumerate() {
            let column = columns.get(&field.column_name(settings, table.dialect));
            let Some(column) = column.filter(|column| field.is_key || !column.is_generated) else { continue };
            let kind = Kind::of(&field.schema, settings.flavour);
            let takes_default = settings.fills_defaults || !(settings.is_strict || field.schema.is_optional());
            if field.field_type(settings).logical_name() == "data.Json" && is_text_type(&column.cast) {
                target.json_as_text.push(fields.len());
            }
            fields.push(FieldLayout {
                kind,
                default: if takes_default { field.default_cell(renderer, &column.cast)? } else { None },
                needs_check: settings.is_strict && !column.limits.holds_all(kind, &field.schema),
                remedy: None,
                field,
            });
            target.columns.push(column.clone());
            target.key_len += usize::from(index < key_len);
        }
        Ok(Self { table: table.clone(), targets: Targets::new(target), fields })
    }

    #[inline]
    pub fn row(
        &mut self,
        settings: &JdbcSettings,
        renderer: &Renderer,
        request: RowRequest<'_>,
    ) -> Result<Write, RowError> {
        let mut narrow_column = None;
        self.build_row(settings, renderer, request, &mut narrow_column)
            .map_err(|error| RowError { narrow_column, error })
    }

    fn build_row(
        &mut self,
        settings: &JdbcSettings,
        renderer: &Renderer,
        RowRequest { record, row, before, .. }: RowRequest<'_>,
        narrow_column: &mut Option<usize>,
    ) -> SqlResult<Write> {
        let keys = children(record.key())?;
        let values = row.map(children).transpose()?.unwrap_or_default();
        let old_values = before.map(children).transpose()?.unwrap_or_default();
        let base = &self.targets.base;
        let mut kept = Vec::new();
        let has_headers = settings.is_strict && record.headers().len() > 0;
        // Numbers and dates are longer as text.
        let bytes = row.unwrap_or(record.key()).bytes.len() + 8 * self.fields.len();
        let cells = Cells::new(self.fields.len(), bytes, |index, out| {
            let layout = &self.fields[index];
            let column: &Column = &base.columns[index];
            let datum = match layout.field.origin {
                Origin::Partition => {
                    text::write_integer(record.original_partition(), out);
                    return Ok(true);
                }
                Origin::Offset => {
                    text::write_integer(record.offset(), out);
                    return Ok(true);
                }
                Origin::Topic => Datum::text(record.topic()),
                Origin::WholeKey => record.key(),
                Origin::Key(at) => keys.get(at).copied().unwrap_or_default(),
                Origin::Value(at) => values.get(at).copied().unwrap_or_default(),
                Origin::Before(at) => old_values.get(at).copied().unwrap_or_default(),
                Origin::Header(at) => record.headers().nth(at).unwrap_or_default().1,
            };
            if index >= base.key_len && settings.placeholder.matches(datum) {
                kept.push(Kept::Column(index));
                return Ok(false);
            }
            let exact = if has_headers { with_extra_micros(record, layout, datum) } else { None };
            let (kind, datum) = match &exact {
                Some((kind, packed)) => (*kind, Datum::msgpack(packed)),
                None => (layout.kind, datum),
            };
            let start = out.len();
            let written = renderer.write(kind, datum, &column.cast, out);
            if !written.map_err(|error| column_error(base, column, &error.message))? {
                let has_default = copy_cell(layout.default.as_deref(), out);
                if !has_default && (layout.field.is_key || (settings.is_strict && column.replaces_null)) {
                    return Err(column_error(base, column, "it cannot be null"));
                }
                return Ok(has_default);
            }
            if (layout.needs_check || exact.is_some())
                && !column.limits.holds_text_of(out.len() - start)
                && let Err(error) = renderer.check(kind, datum, column, &out[start..])
            {
                *narrow_column = Some(index);
                return Err(column_error(base, column, &format!("the value does not fit, since {}", error.message)));
            }
            Ok(true)
        })?;
        let target = self.targets.keeping(kept, settings.is_strict);
        if settings.is_strict && !target.kept.is_empty() && (target.key_len == 0 || target.is_keyless) {
            return Err(SqlError::bad_row(target.missing_row_reason()));
        }
        Ok(Write::Row(target, cells))
    }

    /// Widens the column that a value does not fit. If that is not allowed or not possible, the record is rejected.
    pub fn widen_or_reject(
        &mut self,
        client: &mut dyn Client,
        settings: &JdbcSettings,
        RowError { narrow_column, error }: RowError,
    ) -> SqlResult<()> {
        let Some(index) = narrow_column else { return Err(error) };
        let layout = &mut self.fields[index];
        let column = &self.targets.base.columns[index];
        if layout.remedy.is_none()
            && let Some(wanted) = widening_type(self.table.dialect, layout.field.field_type(settings))
            && let Some(sql) = self.table.widening_statement(client, column, &wanted)?
        {
            let widened = if settings.alters_tables { self.table.widen(client, column, &wanted) } else { Ok(false) };
            layout.remedy = Some(match widened {
                Ok(true) => return Ok(()),
                Ok(false) => format!("To widen the column, run: {sql}"),
                Err(SqlError { fault: Fault::BadRow, message }) => {
                    format!("{message}. To widen the column, run: {sql}")
                }
                Err(outage) => return Err(outage),
            });
        }
        let remedy = layout.remedy.as_deref().unwrap_or("Change the column's type, or the value with a transform");
        Err(SqlError::bad_row(format!("{}. {remedy}", error.message)))
    }
}
