//! Works out the value that a table's rows get when a column is added.

use jiff::tz::TimeZone;

use super::Session;
use super::column::ColumnDeclaration;
use crate::columns::definition::{Column, Family, Filling, Literal};

pub fn of(declared: &ColumnDeclaration, session: &Session) -> Filling {
    let column = &declared.column;
    let stated = declared.expression.clone().or(column.default.clone().map(Filling::Literal));
    match stated {
        _ if column.auto_increments => Filling::Computed,
        Some(Filling::Literal(Literal::Now)) => Filling::Literal(statement_time(column, session)),
        Some(filling) => filling,
        None if column.is_required => implicit_default(column).map_or(Filling::Computed, Filling::Literal),
        None => Filling::Null,
    }
}

/// `NOW()` is the statement's start for all rows, cut off at the column's digits.
fn statement_time(column: &Column, session: &Session) -> Literal {
    let zone = if column.family == Family::Timestamp { &TimeZone::UTC } else { &session.zone };
    let mut text = format!("{:.6}", zone.to_datetime(session.started_at));
    text.truncate("0000-00-00T00:00:00.".len() + column.length.unwrap_or(0) as usize);
    Literal::Text(text)
}

fn implicit_default(column: &Column) -> Option<Literal> {
    let text = match column.family {
        Family::Integer(_) | Family::Boolean | Family::Bit | Family::Year | Family::Time => "0",
        Family::Float | Family::Double | Family::Decimal => "0",
        Family::Date | Family::DateTime => "0000-00-00",
        Family::Char | Family::Text | Family::Set => "",
        Family::Enum => column.labels.first()?,
        // A TIMESTAMP's depends on the server's settings, and the rest differ between servers.
        _ => return None,
    };
    Some(Literal::Text(text.into()))
}
