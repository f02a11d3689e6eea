//! The joined columns' types, which change as the table is altered, and each row's values under the newest of them.

use std::borrow::Cow;
use std::sync::Arc;

use ferrule_lib_common::values::{decimal, item, json, plain_text};
use ferrule_lib_events::initial_value;
use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::json::{Document, ValueReader, parse_schema};
use ferrule_sdk::model::msgpack::{Item, NIL};
use ferrule_sdk::prelude::*;

use crate::settings::{FIELDS, JoinSettings, OnMiss};
use crate::steps::{Layout, Step, damaged};

const MAX_LAYOUTS: usize = 1000;

type Schemas = Vec<Option<SchemaRef>>;

pub struct Columns {
    layouts: Vec<(Layout, Schemas)>,
    /// For each column, whether any row has had it.
    seen: Vec<bool>,
    /// For each column, the schema from the newest layout that has it.
    newest: Schemas,
    /// By layout and column, whether a stored value is valid under the newest schema as it is.
    fitting: Vec<Vec<bool>>,
    is_strict: bool,
}

/// Returns the schema without its optionality and its default.
fn bare_type(schema: &Schema) -> Schema {
    schema.with_type(schema.ty().clone())
}

/// Whether a value of the old schema is valid under the new one as it is.
fn fits(old: &Schema, new: &Schema) -> bool {
    use Type::{Float32, Float64, Int8, Int16, Int32, Int64, String};
    match (old.ty(), new.ty()) {
        (String, String) => true,
        (Int8, Int16 | Int32 | Int64) | (Int16, Int32 | Int64) | (Int32, Int64) | (Float32, Float64) => {
            old.name().is_none() && new.name().is_none()
        }
        _ => bare_type(old) == bare_type(new),
    }
}

/// Whether the rows that are older than the column have a value in it.
fn fills_rows(added: &SchemaRef) -> bool {
    match initial_value::read(added) {
        Some(packed) => !Datum::msgpack(&packed).is_null(),
        None => added.default_value() != Value::Null,
    }
}

/// Converts a value for a record with no schema. A struct becomes a map, and a decimal becomes a number or, if that
/// would round, text.
fn without_schema(value: Datum<'_>) -> Result<Cow<'_, [u8]>> {
    let mut out = Vec::new();
    match (item(value)?, decimal(value)) {
        (_, Some(number)) => {
            let rounded = number.to_string().parse().unwrap_or(f64::NAN);
            let read_back = format!("{rounded:e}").parse::<Decimal>().ok().and_then(|back| back.rescale(number.scale));
            let is_exact = read_back.as_ref() == Some(&number);
            let value = if is_exact { Value::Float64(rounded) } else { Value::String(number.to_string()) };
            value.pack(None, &mut out)?;
        }
        (Item::Struct(_) | Item::Array { .. } | Item::Map { .. }, _) => {
            let text = json(value)?;
            let mut document = Document::default();
            let node = document.parse(&text)?.expect("JSON was just written");
            ValueReader::exact().read(node, None, &mut out)?;
        }
        _ => return Ok(value.bytes.into()),
    }
    Ok(out.into())
}

impl Columns {
    pub fn new(settings: &JoinSettings) -> Self {
        let count = settings.fields.len();
        Self {
            layouts: Vec::new(),
            seen: vec![false; count],
            newest: vec![None; count],
            fitting: Vec::new(),
            is_strict: settings.is_strict,
        }
    }

    pub fn layout_count(&self) -> usize {
        self.layouts.len()
    }

    pub fn has_schemas(&self) -> bool {
        self.layouts.iter().all(|(_, schemas)| !schemas.is_empty())
    }

    pub fn is_seen(&self, column: usize) -> bool {
        self.seen[column]
    }

    pub fn mark_seen(&mut self, column: usize) -> Result<()> {
        *self.seen.get_mut(column).ok_or_else(|| damaged("it has more columns"))? = true;
        Ok(())
    }

    pub fn check_all_seen(&self, settings: &JoinSettings) -> Result<()> {
        match settings.fields.iter().zip(&self.seen).find(|(_, seen)| !**seen && !self.layouts.is_empty()) {
            Some((field, _)) => Err(Error::bad_config(format!(
                "no row of {} has the column '{}'. Check its spelling and letter case in {FIELDS}",
                settings.topic, field.column
            ))),
            None => Ok(()),
        }
    }

    /// Finds the layout that has these schemas. `wanted` is empty for rows with no schema.
    pub fn find(&self, wanted: &[Option<&SchemaRef>]) -> Option<u16> {
        let is_same = |(known, wanted): (&Option<SchemaRef>, &Option<&SchemaRef>)| match (known, wanted) {
            (Some(known), Some(wanted)) => Arc::ptr_eq(known, wanted) || known == *wanted,
            _ => known.is_none() && wanted.is_none(),
        };
        let found = self
            .layouts
            .iter()
            .rposition(|(_, known)| known.len() == wanted.len() && known.iter().zip(wanted).all(is_same));
        found.map(|at| at as u16)
    }

    pub fn add(&mut self, layout: Layout) -> Result<()> {
        if self.layouts.len() >= MAX_LAYOUTS {
            return Err(Error::fatal(format!(
                "the joined columns have had more than {MAX_LAYOUTS} different schemas. Check that the topic holds one table"
            )));
        }
        if !layout.schemas.is_empty() && layout.schemas.len() != self.seen.len() {
            return Err(damaged("it has other columns"));
        }
        let parse = |json: &Option<String>| json.as_deref().map(|json| parse_schema(json).map(Arc::new)).transpose();
        let schemas = layout.schemas.iter().map(parse).collect::<Result<_, _>>().map_err(damaged)?;
        self.layouts.push((layout, schemas));
        let newest = |column: usize| {
            let having =
                self.layouts.iter().filter_map(|(layout, all)| Some((layout.since_ms, all.get(column)?.as_ref()?)));
            having.max_by_key(|(since_ms, _)| *since_ms).map(|(_, schema)| schema.clone())
        };
        self.newest = (0..self.seen.len()).map(newest).collect();
        let is_fitting = |(old, new): (&Option<SchemaRef>, &Option<SchemaRef>)| {
            old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| fits(old, new))
        };
        self.fitting =
            self.layouts.iter().map(|(_, all)| all.iter().zip(&self.newest).map(is_fitting).collect()).collect();
        Ok(())
    }

    pub fn steps(&self) -> impl Iterator<Item = Step<'static>> {
        let seen = (0..self.seen.len()).filter(|column| self.seen[*column]).map(Step::Seen);
        self.layouts.iter().map(|(layout, _)| Step::Layout(layout.clone())).chain(seen)
    }

    pub fn schema_in(&self, layout: u16, column: usize) -> Option<&SchemaRef> {
        self.layouts[usize::from(layout)].1.get(column)?.as_ref()
    }

    /// For a column that these rows lack, returns the schema that it had when it was added.
    fn schema_when_added(&self, rows: &Layout, column: usize) -> Option<&SchemaRef> {
        let later = self.layouts.iter().filter(|(layout, _)| layout.since_ms >= rows.since_ms);
        let having = later.filter_map(|(layout, all)| Some((layout.since_ms, all.get(column)?.as_ref()?)));
        having.min_by_key(|(since_ms, _)| *since_ms).map(|(_, schema)| schema)
    }

    /// Returns the value of a column that was added after the row was written. The database gave its rows the value
    /// that the column's first schema tells of, and not any later default.
    fn missing_value(&self, layout: u16, column: usize, newest: &SchemaRef) -> Result<Value> {
        let Some(added) = self.schema_when_added(&self.layouts[usize::from(layout)].0, column) else {
            return Ok(Value::Null);
        };
        let packed = match initial_value::read(added) {
            Some(packed) => packed,
            None if self.is_strict => {
                return Err(Error::bad_record(
                    "its row in the dimension is from before a joined column was added, and its value there is not \
                     known. Take a new snapshot of that table",
                ));
            }
            None if added.default_value() == Value::Null => return Ok(Value::Null),
            None => {
                let mut packed = Vec::new();
                added.default_value().pack(Some(added), &mut packed)?;
                packed
            }
        };
        let value = Datum::msgpack(&packed).with_schema(added);
        match value.is_null() {
            true => Ok(Value::Null),
            false if fits(added, newest) => Ok(value.to_value()?),
            false => converted(value, newest),
        }
    }

    /// Returns a joined field's schema. Until a row shows its type, it is a string.
    pub fn schema(&self, column: usize, settings: &JoinSettings, in_envelope: bool) -> SchemaRef {
        let Some(newest) = &self.newest[column] else { return Schema::new(Type::String).optional().into() };
        let is_never_null = |(layout, schemas): &(Layout, Schemas)| match schemas.get(column) {
            Some(Some(schema)) => !schema.is_optional(),
            _ => self.schema_when_added(layout, column).is_some_and(fills_rows),
        };
        if settings.on_miss != OnMiss::Nulls
            && !in_envelope
            && (newest.is_optional() || self.layouts.iter().all(is_never_null))
        {
            newest.clone()
        } else {
            // A converter would put a default in place of the null for a miss.
            bare_type(newest).optional().into()
        }
    }

    /// Returns a stored value as a record needs it: under the newest schema, or else without one.
    pub fn value<'a>(
        &'a self,
        layout: u16,
        column: usize,
        stored: &'a [u8],
        record_has_schema: bool,
    ) -> Result<Cow<'a, [u8]>> {
        let own = self.schema_in(layout, column);
        let newest = self.newest[column].as_ref();
        let value = Datum { schema: own, ..Datum::msgpack(stored) };
        let mut out = Vec::new();
        match (own, newest) {
            (None, Some(newest)) if !self.fitting[usize::from(layout)].is_empty() => {
                let missing = self.missing_value(layout, column, newest)?;
                missing.pack(Some(&bare_type(newest).optional()), &mut out)?;
                if !record_has_schema {
                    out = without_schema(Datum::msgpack(&out).with_schema(newest))?.into();
                }
            }
            (Some(_), _) if !record_has_schema => return without_schema(value),
            (Some(_), Some(newest)) if !self.fitting[usize::from(layout)][column] && stored != [NIL] => {
                converted(value, newest)?.pack(Some(newest), &mut out)?;
            }
            _ => return Ok(stored.into()),
        }
        Ok(out.into())
    }
}

/// Converts a value of a row that has not changed since its column's type did.
fn converted(value: Datum<'_>, new: &Schema) -> Result<Value> {
    let number = || decimal(value).or_else(|| plain_text(value).ok()?.parse().ok());
    let is_plain = value.schema().is_some_and(|old| old.name().is_none()) || decimal(value).is_some();
    let converted = match (new.logical(), new.ty()) {
        _ if !is_plain => None,
        (Some(Logical::Decimal { scale }), _) => number().and_then(|number| number.rescale(scale)).map(Value::Decimal),
        (_, Type::String) if new.name().is_none() => {
            Some(Value::String(decimal(value).map_or_else(|| plain_text(value), |number| Ok(number.to_string()))?))
        }
        _ => None,
    };
    converted.ok_or_else(|| {
        Error::bad_record(
            "its row in the dimension is from before a joined column's type changed. Take a new snapshot of that table",
        )
    })
}
