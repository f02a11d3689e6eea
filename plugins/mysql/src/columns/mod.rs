//! Maps MySQL's types to Debezium's.

mod defaults;
pub mod definition;

use ferrule_lib_capture_driver::Patterns;
use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_capture_relational::{Cell, CellError, Column as EventColumn, InitialValue, Kind};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;
use jiff::civil::DateTime;

use self::definition::{Column, Family, Filling, Literal, TableId};
use crate::wire::little;

const TOO_LARGE: CellError = "it is above 2^63 - 1. Set bigint.unsigned.handling.mode=precise";

/// How a BIGINT UNSIGNED is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unsigned {
    /// It is an int64, and a larger value is an error.
    Checked,
    Wrapped,
    Precise,
}

pub struct TypeMapping {
    pub unsigned: Unsigned,
    pub is_strict: bool,
    pub adjusts_years: bool,
    pub booleans: Vec<BooleanConverter>,
}

/// Debezium's `TinyIntOneToBooleanConverter`.
pub struct BooleanConverter {
    selector: Patterns,
    checks_length: bool,
}

impl BooleanConverter {
    pub fn new(config: &Config, name: &str) -> Result<Self, Problem> {
        if !config.given(&format!("{name}.type")).is_some_and(|class| class.ends_with(".TinyIntOneToBooleanConverter"))
        {
            let reason = format!(
                "Ferrule cannot run Java classes, so {name}.type must be Debezium's TinyIntOneToBooleanConverter"
            );
            return Err(Problem::invalid("converters", name, reason));
        }
        Ok(Self {
            selector: Patterns::read(config, &format!("{name}.selector"))?,
            checks_length: !config.is(&format!("{name}.length.checker"), "false"),
        })
    }

    fn applies_to(&self, id: &TableId, column: &Column) -> bool {
        let is_selected = || {
            self.selector.is_empty()
                || [&id.to_string(), &id.table]
                    .iter()
                    .any(|table| self.selector.matches(&format!("{table}.{}", column.name)))
        };
        matches!(column.type_name.as_str(), "TINYINT" | "TINYINT UNSIGNED")
            && (column.length == Some(1) || !self.checks_length)
            && is_selected()
    }
}

/// The server stores an SRID, and then well-known binary.
pub fn geometry(bytes: &[u8]) -> Result<Cell<'_>, CellError> {
    let (srid, wkb) = bytes.split_at_checked(4).ok_or("it is an empty geometry")?;
    Ok(Cell::Geometry { srid: little(srid) as i32, wkb: wkb.into() })
}

pub fn vector(bytes: &[u8]) -> Cell<'static> {
    Cell::Floats(bytes.as_chunks().0.iter().map(|number| f32::from_le_bytes(*number)).collect())
}

impl TypeMapping {
    /// `bits` are those of the number, whether it is signed or not.
    #[inline]
    pub fn integer(&self, bits: i64, is_unsigned: bool) -> Result<Cell<'static>, CellError> {
        if is_unsigned && bits < 0 && self.unsigned == Unsigned::Checked { Err(TOO_LARGE) } else { Ok(Cell::Int(bits)) }
    }

    /// A zero date is null, which a key's required field cannot be.
    #[inline]
    pub fn check_key_cell<'a>(
        &self,
        column: &Column,
        cell: Result<Cell<'a>, CellError>,
    ) -> Result<Cell<'a>, CellError> {
        match cell {
            Ok(Cell::Absent) if self.is_strict && column.is_required => {
                Err("it is a zero date in the key. Choose another key by message.key.columns")
            }
            cell => cell,
        }
    }

    /// The parts are year to second, and then microseconds.
    #[inline]
    pub fn date_time(
        &self,
        [year, month, day, hour, minute, second, micros]: [u32; 7],
    ) -> Result<Cell<'static>, CellError> {
        if month == 0 || day == 0 {
            let is_all_zero = year | month | day | hour | minute | second | micros == 0;
            return if is_all_zero || !self.is_strict { Ok(Cell::Absent) } else { Err("its month or its day is zero") };
        }
        let year = match year {
            ..70 if self.adjusts_years => year + 2000,
            ..100 if self.adjusts_years => year + 1900,
            _ => year,
        };
        let at = DateTime::new(
            year as i16,
            month as i8,
            day as i8,
            hour as i8,
            minute as i8,
            second as i8,
            (micros as i32).saturating_mul(1000),
        );
        at.map(Cell::DateTime).map_err(|_| "the calendar has no such date")
    }

    pub fn column(&self, id: &TableId, column: &Column, is_in_key: bool) -> EventColumn {
        // A key's schema decides its records' partitions, so it stays as Debezium has it.
        let is_exact_date = self.is_strict && column.is_date() && !is_in_key;
        // Debezium gives 1970 as the default for these.
        let is_no_date = |literal: &&Literal| match literal {
            Literal::Now => true,
            Literal::Text(text) => defaults::parse_date_time(text.trim()) == Some([0; 7]),
            _ => false,
        };
        let literal = column.default.as_ref().filter(|literal| !(is_exact_date && is_no_date(literal)));
        let initial_value = |filling: &Filling| match filling {
            Filling::Null => Some(Cell::Null),
            Filling::Literal(literal) if is_exact_date && is_no_date(&literal) => Some(Cell::Null),
            Filling::Literal(literal) => defaults::to_cell(self, column, literal),
            Filling::Computed => None,
        };
        let initial_value = column.filling.as_ref().map(initial_value);
        EventColumn {
            initial_value: initial_value.map(|cell| cell.map_or(InitialValue::Unknown, InitialValue::Known)),
            name: column.name.clone(),
            former_names: column.former_names.clone(),
            kind: self.kind(id, column),
            is_optional: !column.is_required || is_exact_date,
            default: literal.and_then(|literal| defaults::to_cell(self, column, literal)).unwrap_or(Cell::Null),
            comment: column.comment.clone(),
            type_name: column.type_name.clone(),
            length: column.length,
            scale: column.scale,
        }
    }

    pub fn kind(&self, id: &TableId, column: &Column) -> Kind {
        let labels = || column.labels.iter().map(|label| label.replace(',', "\\,")).collect::<Vec<_>>().join(",");
        let digits = column.length.unwrap_or(0) as u8;
        match (column.family, column.is_unsigned) {
            _ if self.booleans.iter().any(|converter| converter.applies_to(id, column)) => Kind::Boolean,
            _ if column.is_binary() => Kind::Bytes,
            (Family::Integer(1), false) => Kind::Int8,
            (Family::Integer(1), true) | (Family::Integer(2), false) => Kind::Int16,
            (Family::Integer(2 | 3), _) | (Family::Integer(4), false) => Kind::Int32,
            (Family::Integer(8), true) if self.unsigned == Unsigned::Precise => Kind::UInt64,
            (Family::Integer(_), _) => Kind::Int64,
            (Family::Boolean, _) => Kind::Boolean,
            (Family::Year, _) => Kind::Year,
            (Family::Float, _) if column.scale.is_none() => Kind::Float32,
            (Family::Float | Family::Double, _) => Kind::Float64,
            (Family::Decimal, _) => {
                Kind::Decimal { precision: column.length.or(Some(10)), scale: column.scale.unwrap_or(0) as i32 }
            }
            (Family::Date, _) => Kind::Temporal(Temporal::Date),
            (Family::Time, _) => Kind::Temporal(Temporal::Time(digits)),
            (Family::DateTime, _) => Kind::Temporal(Temporal::Local(digits)),
            (Family::Timestamp, _) => Kind::Temporal(Temporal::Instant(digits)),
            (Family::Bit, _) if digits == 1 => Kind::Boolean,
            (Family::Bit, _) => Kind::Bits(digits.into()),
            (Family::Char | Family::Text | Family::Uuid | Family::Address(_), _) => Kind::Text,
            (Family::Enum, _) => Kind::Enum(labels()),
            (Family::Set, _) => Kind::Set(labels()),
            (Family::Json, _) => Kind::Json,
            (Family::Point, _) => Kind::Point,
            (Family::Geometry, _) => Kind::Geometry,
            (Family::Vector, _) => Kind::FloatVector,
        }
    }
}
