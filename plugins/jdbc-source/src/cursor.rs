//! The columns by which new rows are found, and a position in them, which is stored as Confluent's offset.

use ferrule_lib_sql::Quoting;
use ferrule_sdk::prelude::*;

use crate::columns::{Column, Kind};
use crate::database::Row;
use crate::settings::{ID_COLUMN, SourceSettings, TIME_COLUMNS};
use crate::times::{self, SECOND};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub micros: Option<i64>,
    pub id: Option<i64>,
}

impl Position {
    pub fn from_offset(offset: &Json) -> Result<Self> {
        let number = |key| {
            let not_whole = || Error::bad_config(format!("the offset's {key} must be a whole number"));
            Some(&offset[key])
                .filter(|value| !value.is_null())
                .map(|value| value.as_i64().ok_or_else(not_whole))
                .transpose()
        };
        // The nanoseconds are those of the whole second, and so repeat the milliseconds.
        let micros = match (number("timestamp")?, number("timestamp_nanos")?) {
            (Some(millis), Some(nanos)) => {
                Some(millis.div_euclid(1000).saturating_mul(SECOND).saturating_add(nanos / 1000))
            }
            (millis, _) => millis.map(|millis| millis.saturating_mul(1000)),
        };
        Ok(Self { micros, id: number("incrementing")? })
    }

    pub fn to_offset(self) -> Json {
        let members = [
            ("timestamp_nanos", self.micros.map(|micros| micros.rem_euclid(SECOND) * 1000)),
            ("incrementing", self.id),
            ("timestamp", self.micros.map(|micros| micros.div_euclid(1000))),
        ];
        Json::from_iter(members.into_iter().filter_map(|(name, number)| Some((name, number?))))
    }
}

/// It has no columns in bulk mode.
pub struct Cursor {
    times: Vec<usize>,
    id: Option<usize>,
    time_sql: Option<String>,
    id_sql: Option<String>,
    zone: Option<jiff::tz::TimeZone>,
}

fn find(columns: &[Column], key: &str, name: &str, fits: fn(Kind) -> bool) -> Result<usize> {
    // A query's column may be written with its table.
    let short = name.rsplit('.').next().unwrap_or(name);
    let exact = columns.iter().position(|column| column.name == name);
    match exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(short))) {
        Some(index) if fits(columns[index].kind) => Ok(index),
        Some(_) => Err(Error::bad_config(format!("the column {name} has a type that {key} cannot use"))),
        None => Err(Error::bad_config(format!("there is no column {name}. Correct {key}, or leave the table out"))),
    }
}

impl Cursor {
    pub fn new(settings: &SourceSettings, columns: &[Column], quoting: &dyn Quoting) -> Result<Self> {
        let is_time = |kind| matches!(kind, Kind::LocalTimestamp | Kind::Instant);
        let is_whole = |kind| matches!(kind, Kind::Integer(_) | Kind::Decimal { scale: 0, .. });
        let times = settings
            .time_columns
            .iter()
            .map(|name| find(columns, TIME_COLUMNS, name, is_time))
            .collect::<Result<Vec<_>>>()?;
        let no_id = || Error::bad_config(format!("no column has generated ids. Set {ID_COLUMN}"));
        let id = match &settings.id_column {
            _ if !settings.uses_ids => None,
            Some(name) => Some(find(columns, ID_COLUMN, name, is_whole)?),
            None => Some(columns.iter().position(|column| column.is_generated_id).ok_or_else(no_id)?),
        };
        let may_be_null = |group: &[usize]| !group.is_empty() && group.iter().all(|index| columns[*index].is_optional);
        if let Some(group) = [&times[..], id.as_slice()].into_iter().find(|group| may_be_null(group))
            && settings.refuses_null_cursors
            && settings.query.is_none()
        {
            let name = &columns[group[0]].name;
            return Err(Error::bad_config(format!(
                "{name} may be null, and such a row would never be read. Make it NOT NULL, or set validate.non.null=false"
            )));
        }
        let quoted = |index: &usize| quoting.identifier(&columns[*index].name);
        let time_sql = match &times[..] {
            [] => None,
            [only] => Some(quoted(only)),
            several => Some(format!("COALESCE({})", Vec::from_iter(several.iter().map(quoted)).join(", "))),
        };
        let zone = times.first().and_then(|index| settings.types.zone_of(columns[*index].kind)).cloned();
        Ok(Self { id_sql: id.as_ref().map(quoted), time_sql, times, id, zone })
    }

    /// Lists the cursor's expressions, each followed by `ending`.
    pub fn list(&self, ending: &str) -> String {
        Vec::from_iter(self.time_sql.iter().chain(&self.id_sql).map(|sql| format!("{sql}{ending}"))).join(", ")
    }

    fn time_literal(&self, micros: i64) -> Result<String> {
        let text = times::to_text(micros, self.zone.as_ref());
        Ok(format!(
            "'{}'",
            text.ok_or_else(|| Error::bad_config("a timestamp of the offset or the config is out of range"))?
        ))
    }

    /// Makes the condition for the rows after a position.
    pub fn after(&self, position: Position) -> Result<String> {
        let id = self.id_sql.as_ref().zip(position.id).map(|(sql, id)| format!("{sql} > {id}"));
        let not_null = self.list(" IS NOT NULL").replace(" IS NOT NULL, ", " IS NOT NULL AND ");
        Ok(match (&self.time_sql, position.micros.map(|micros| self.time_literal(micros)).transpose()?, id) {
            (Some(sql), Some(time), Some(id)) => format!("{not_null} AND {sql} >= {time} AND ({sql} > {time} OR {id})"),
            (Some(sql), Some(time), None) => format!("{not_null} AND {sql} > {time}"),
            (None, _, Some(id)) => id,
            _ => not_null,
        })
    }

    /// Makes the condition for the rows up to a position, or up to its time and with any id.
    pub fn up_to(&self, position: Position) -> Result<String> {
        Ok(match (&self.time_sql, position.micros, &self.id_sql) {
            (Some(sql), Some(micros), _) => format!("{sql} <= {}", self.time_literal(micros)?),
            (.., id) => format!("{} <= {}", id.as_deref().unwrap_or_default(), position.id.unwrap_or_default()),
        })
    }

    /// Makes the condition for the rows of one position.
    pub fn at(&self, position: Position) -> Result<String> {
        let time = position.micros.map(|micros| self.time_literal(micros)).transpose()?;
        let id = position.id.map(|id| id.to_string());
        let pairs = [self.time_sql.as_ref().zip(time), self.id_sql.as_ref().zip(id)];
        Ok(Vec::from_iter(pairs.into_iter().flatten().map(|(sql, value)| format!("{sql} = {value}"))).join(" AND "))
    }

    /// Reads the answer to a query for [`Cursor::list`].
    pub fn of_values(&self, values: &[Option<String>]) -> Result<Position> {
        let value = |value: Option<&Option<String>>| value.and_then(Option::as_deref).map(str::as_bytes).map(Vec::from);
        self.parse(value(values.first()).as_deref(), value(values.last()).as_deref())
    }

    #[inline]
    pub fn of_row(&self, row: &Row) -> Result<Position> {
        self.parse(self.times.iter().find_map(|index| row.cell(*index)), self.id.and_then(|index| row.cell(index)))
    }

    #[inline]
    fn parse(&self, time: Option<&[u8]>, id: Option<&[u8]>) -> Result<Position> {
        let out_of_range = || Error::fatal("a row's cursor is out of the range of an offset");
        let micros = (!self.times.is_empty())
            .then(|| time.and_then(|text| times::timestamp(text, self.zone.as_ref())).ok_or_else(out_of_range));
        let id = self.id.map(|_| id.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).ok_or_else(out_of_range));
        Ok(Position { micros: micros.transpose()?, id: id.transpose()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_keeps_every_microsecond_also_before_1970() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let position =
                Position { micros: Some(random.i64(-1 << 55..1 << 55)), id: random.bool().then(|| random.i64(..)) };
            assert_eq!(Position::from_offset(&position.to_offset()).unwrap(), position);
        }
        let confluents = json!({ "timestamp_nanos": 123_456_000, "incrementing": 7, "timestamp": 1123 });
        assert_eq!(Position::from_offset(&confluents).unwrap(), Position { micros: Some(1_123_456), id: Some(7) });
    }
}
