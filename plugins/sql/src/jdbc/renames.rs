//! Tells a renamed column from a new one. To add it as new would leave it empty in every row that is already there.
//!
//! Unless the field's schema has its former names, the operator decides. The sink notes each possible rename, because
//! it may yet read records that have the old name.

use std::mem::discriminant;
use std::rc::Rc;

use ferrule_lib_events::former_names;
use ferrule_lib_sql::{Client, SqlResult};

use super::fields::Field;
use super::names::NameRegistry;
use super::settings::JdbcSettings;
use crate::dialect::is_text_type;
use crate::model::Column;
use crate::tables::{Columns, Table};

/// A record may be older than this many renames of its column.
const MAX_RENAMES: usize = 8;

pub fn is_among(columns: &Columns, names: &[String], column: &Rc<Column>) -> bool {
    names.iter().any(|name| columns.get(name).is_some_and(|found| Rc::ptr_eq(found, column)))
}

/// Finds the column under a name that the field had before, as the source's log has shown.
pub fn logged_former_column(
    settings: &JdbcSettings,
    table: &Table,
    columns: &Columns,
    field: &Field,
) -> Option<Rc<Column>> {
    let column_named = |name: &String| columns.get(&Field::column_name_for(name, settings, table.dialect));
    former_names::read(&field.schema).iter().rev().find_map(column_named).cloned()
}

/// Finds the column that used to be called `name`, unless the record has a field for it. `wanted` are its columns.
pub fn present_column(
    client: &mut dyn Client,
    names: &mut NameRegistry,
    table: &Table,
    columns: &Columns,
    wanted: &[String],
    name: &str,
) -> SqlResult<Option<Rc<Column>>> {
    let mut name = name.to_owned();
    for _ in 0..MAX_RENAMES {
        let Some(next) = names.renamed_to(client, table, &name)? else { break };
        if let Some(column) = columns.get(&next) {
            return Ok((!is_among(columns, wanted, column)).then(|| column.clone()));
        }
        name = next;
    }
    Ok(None)
}

/// Finds a column that the record lacks, which stands where the field at `index` does and is of its kind.
/// `new_type` is the type that the field would get.
pub fn likely_former_column(
    table: &Table,
    columns: &Columns,
    wanted: &[String],
    fields: &[Field],
    index: usize,
    new_type: &str,
) -> Option<Rc<Column>> {
    let key_len = fields.iter().take_while(|field| field.is_key).count();
    let is_key = index < key_len;
    // The key's fields come first, wherever its columns are.
    let is_passed_over =
        |column: &&Rc<Column>| column.is_generated || (!is_key && is_among(columns, &wanted[..key_len], column));
    let in_order = Vec::from_iter(columns.all.iter().filter(|column| !is_passed_over(column)));
    let start = match index.checked_sub(1).filter(|_| index != key_len) {
        Some(before) => in_order.iter().position(|column| is_among(columns, &wanted[before..index], column))? + 1,
        None => 0,
    };
    let unwritten = Vec::from_iter(in_order[start..].iter().take_while(|column| !is_among(columns, wanted, column)));
    let missing = wanted[index..].iter().take_while(|name| columns.get(name).is_none()).count();
    // A delete has only its key. Any other record that lacks more columns than it brings is a partial one.
    let is_partial = unwritten.len() > missing && fields.len() > key_len;
    let column = **unwritten.first().filter(|_| !is_partial)?;
    let dialect = table.dialect;
    let is_same_kind = match (is_text_type(&column.cast), is_text_type(&dialect.base_type(new_type))) {
        (false, false) => discriminant(&column.limits) == discriminant(&dialect.limits(new_type)),
        (was_text, is_text) => was_text && is_text,
    };
    is_same_kind.then(|| column.clone())
}
