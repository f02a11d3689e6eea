//! Looks into a value without unpacking all of it.

use ferrule_sdk::model::bytes::is_same;
use ferrule_sdk::model::json::Writer;
use ferrule_sdk::model::msgpack::{Item, Reader};
use ferrule_sdk::model::{DataError, Decimal};
use ferrule_sdk::prelude::*;

type Parsed<T> = Result<T, DataError>;

/// Reads a scalar, or the header of a struct, an array or a map.
#[inline]
pub fn item(datum: Datum<'_>) -> Parsed<Item<'_>> {
    Reader::new(datum).next(datum.schema(), 0)
}

/// Returns a struct's values, an array's items, or a map's keys and values in turn. Other values have no children.
pub fn children(datum: Datum<'_>) -> Parsed<Vec<Datum<'_>>> {
    let mut reader = Reader::new(datum);
    let count = match reader.next(datum.schema(), 0)? {
        Item::Struct(fields) => fields.len(),
        Item::Array { len, .. } => len,
        Item::Map { len, .. } => len.saturating_mul(2),
        _ => 0,
    };
    let schema = |at: usize| match datum.schema()?.ty() {
        Type::Struct(fields) => Some(fields[at].schema()),
        Type::Map(keys, values) => Some([keys, values][at % 2]),
        Type::Array(items) => Some(items),
        _ => None,
    };
    // The count is untrusted, but each child takes at least a byte.
    let mut children = Vec::with_capacity(count.min(datum.bytes.len()));
    for at in 0..count {
        children.push(Datum { schema: schema(at), ..reader.delimited()? });
    }
    Ok(children)
}

/// Reads a map's key, and returns it if it is a string.
#[inline(never)]
fn read_key<'a>(reader: &mut Reader<'a>, keys: Option<&'a Schema>) -> Parsed<Option<&'a str>> {
    let key = Reader::new(reader.delimited()?).next(keys, 0);
    Ok(if let Ok(Item::String(name)) = key { Some(name) } else { None })
}

/// The named values of a struct, or of a map whose keys are strings.
pub struct Members<'a>(pub Vec<(&'a str, Datum<'a>)>);

impl<'a> Members<'a> {
    pub fn of(datum: Datum<'a>) -> Parsed<Self> {
        let mut reader = Reader::new(datum);
        let mut members = Vec::new();
        match reader.next(datum.schema(), 0)? {
            Item::Struct(fields) => {
                members.reserve_exact(fields.len());
                for field in fields {
                    members.push((field.name(), reader.delimited()?.with_schema(field.schema())));
                }
            }
            Item::Map { len, keys, .. } => {
                let schema =
                    if let Some(Type::Map(_, values)) = datum.schema().map(Schema::ty) { Some(values) } else { None };
                // The count is untrusted, but each member takes at least two bytes.
                members.reserve_exact(len.min(datum.bytes.len() / 2));
                for _ in 0..len {
                    let name = match keys {
                        None if let Some(name) = reader.ascii() => Some(name),
                        _ => read_key(&mut reader, keys)?,
                    };
                    let value = Datum { schema, ..reader.delimited()? };
                    if let Some(name) = name {
                        members.push((name, value));
                    }
                }
            }
            _ => {}
        }
        Ok(Self(members))
    }

    #[inline]
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(known, _)| is_same(known, name))
    }

    /// A missing member is null.
    #[inline]
    pub fn get(&self, name: &str) -> Datum<'a> {
        self.0.iter().find(|(known, _)| is_same(known, name)).map_or(Datum::NULL, |(_, value)| *value)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        if let Ok(Item::String(text)) = item(self.get(name)) { Some(text) } else { None }
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        item(self.get(name)).ok()?.integer()
    }
}

/// Reads Connect's `Decimal` or Debezium's `VariableScaleDecimal`.
pub fn decimal(datum: Datum<'_>) -> Option<Decimal> {
    match item(datum).ok()? {
        Item::Decimal { unscaled, scale } => Some(Decimal { unscaled: unscaled.into(), scale }),
        Item::Struct(_) if datum.schema()?.name() == Some("io.debezium.data.VariableScaleDecimal") => {
            let members = Members::of(datum).ok()?;
            let Item::Bytes(unscaled) = item(members.get("value")).ok()? else { return None };
            Some(Decimal { unscaled: unscaled.into(), scale: members.integer("scale")?.try_into().ok()? })
        }
        _ => None,
    }
}

pub fn json(datum: Datum<'_>) -> Parsed<String> {
    let writer = Writer { numeric_decimals: true, replace_null_with_default: false };
    let mut out = Vec::new();
    writer.write(datum, datum.schema(), &mut out)?;
    Ok(String::from_utf8_lossy(&out).into())
}

/// Returns a string as it is, and a number as Java writes it.
pub fn plain_text(datum: Datum<'_>) -> Parsed<String> {
    let mut out = Vec::with_capacity(24);
    ferrule_sdk::model::text::write(datum, &mut out)?;
    String::from_utf8(out).map_err(|error| DataError::new(error.to_string()))
}
