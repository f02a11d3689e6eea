//! Widens a column whose field has come to hold more than it does.

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};

use super::table::Table;
use crate::dialect::Dialect;
use crate::model::{Column, Limits, is_same_label};

/// Returns the digits before and after the point.
fn decimal_digits(limits: &Limits) -> Option<(i64, i64)> {
    match limits {
        Limits::Integer { max, .. } => Some((i64::from(max.ilog10()) + 1, 0)),
        Limits::Decimal { whole_digits, scale } => Some((*whole_digits, *scale)),
        _ => None,
    }
}

/// Returns the column's labels and then the field's new ones, or `None` if the field has no new one.
fn merge_labels(in_column: &[String], in_field: &[String]) -> Option<Vec<String>> {
    // The server's spelling of a label may have lost a character, so the field's is taken where it has one.
    let respell = |shown: &String| in_field.iter().find(|label| is_same_label(shown, label)).unwrap_or(shown).clone();
    let known: Vec<_> = in_column.iter().map(respell).collect();
    let added: Vec<_> = in_field.iter().filter(|label| !known.contains(label)).cloned().collect();
    (!added.is_empty()).then(|| known.into_iter().chain(added).collect())
}

/// Returns a type that holds all that the column and the `wanted` type do.
/// Returns `None` if there is none, or if the column's own type is one.
fn wider_type(dialect: &dyn Dialect, column: &Column, wanted: &str) -> Option<String> {
    use Limits::*;
    let is_array = column.cast.ends_with("[]");
    if !column.may_widen || is_array != wanted.ends_with("[]") {
        return None;
    }
    let wanted_if = |is_wider: bool| is_wider.then(|| wanted.trim_end_matches("[]").to_owned());
    let item_type = match (&column.limits, &dialect.limits(wanted)) {
        (Integer { min, max }, Integer { min: lower, max: higher }) => wanted_if(lower <= min && higher > max),
        (Integer { max, .. }, Float { is_single: false, .. }) => wanted_if(*max <= u32::MAX.into()),
        (Text { length, .. }, Text { length: longer, .. }) | (Bytes { length, .. }, Bytes { length: longer, .. }) => {
            wanted_if(longer > length)
        }
        (Integer { .. } | Decimal { .. } | Float { .. }, AnyDecimal)
        | (Float { is_single: true, .. }, Float { is_single: false, .. })
        | (Date, Timestamp { has_zone: false, .. }) => wanted_if(true),
        (&Time { digits, has_zone }, &Time { digits: more, .. }) if more > digits => {
            dialect.type_with(&Time { digits: more, has_zone })
        }
        (&Timestamp { digits, has_zone, applies_offset }, &Timestamp { digits: more, .. }) if more > digits => {
            dialect.type_with(&Timestamp { digits: more, has_zone, applies_offset })
        }
        (Labels { labels, is_set }, Labels { labels: in_field, .. }) => {
            dialect.type_with(&Labels { labels: merge_labels(labels, in_field)?, is_set: *is_set })
        }
        (present, needed) => {
            let present = decimal_digits(present)?;
            let needed = decimal_digits(needed)?;
            let whole_digits = present.0.max(needed.0);
            let scale = present.1.max(needed.1).max(0);
            dialect.type_with(&Decimal { whole_digits, scale }).filter(|_| (whole_digits, scale) != present)
        }
    }?;
    Some(if is_array { item_type + "[]" } else { item_type })
}

impl Table {
    /// Widens a column so that it also holds what the `wanted` type does, and returns whether it has changed.
    /// A `Fault::BadRow` says why it could not be changed. No transaction may be open.
    pub fn widen(&self, client: &mut dyn Client, column: &Column, wanted: &str) -> SqlResult<bool> {
        let Some(wider) = wider_type(self.dialect, column, wanted) else { return Ok(false) };
        let altered = match self.lock_and_widen(client, column, wanted) {
            Err(outage @ SqlError { fault: Fault::Outage, .. }) => return Err(outage),
            altered => altered,
        };
        client.query(self.dialect.unlock_table())?;
        altered.map_err(|error| SqlError::bad_row(format!("Widening it to {wider} failed: {}", error.message)))
    }

    /// Returns the statement that `widen` would run, if there is one.
    pub fn widening_statement(
        &self,
        client: &mut dyn Client,
        column: &Column,
        wanted: &str,
    ) -> SqlResult<Option<String>> {
        let Some(wider) = wider_type(self.dialect, column, wanted) else { return Ok(None) };
        Ok(Some(format!("ALTER TABLE {self} {}", self.dialect.change_type(client, &self.name, column, &wider)?)))
    }

    /// The column is read again under the lock, since another task may have made it wider still.
    fn lock_and_widen(&self, client: &mut dyn Client, known: &Column, wanted: &str) -> SqlResult<bool> {
        client.query(&self.dialect.lock_table(&self.name))?;
        if let Some(columns) = self.columns(client)?
            && let Some(column) = columns.get(&known.name)
            && let Some(sql) = self.widening_statement(client, column, wanted)?
        {
            client.run(&sql)?;
        }
        let columns = self.columns(client)?;
        let column = columns.as_ref().and_then(|columns| columns.get(&known.name));
        Ok(column.is_none_or(|column| column.declared != known.declared))
    }
}
