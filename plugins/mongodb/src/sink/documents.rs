//! Turns a record's key and value into documents.

use ferrule_lib_bson::{Bson, Document, Item as BsonItem, Raw, parse_document};
use ferrule_sdk::model::msgpack::{Item, Reader};
use ferrule_sdk::model::{DataError, Decimal, calendar};
use ferrule_sdk::prelude::*;

/// `None` stands for null.
#[derive(Clone)]
pub struct Documents {
    /// Many keys are no documents, which is an error only if the key is used.
    pub key: Result<Option<Document>>,
    pub value: Option<Document>,
}

impl Documents {
    pub fn of(record: Record<'_>, fills_defaults: bool) -> Result<Self> {
        let convert = |datum, what| {
            let converter = Converter { fills_defaults };
            converter
                .document(datum)
                .map_err(|error| Error::bad_record(format!("the {what} cannot become a document: {error}")))
        };
        Ok(Self { key: convert(record.key(), "key"), value: convert(record.value(), "value")? })
    }

    pub fn key(&self) -> Result<Option<&Document>> {
        self.key.as_ref().map(Option::as_ref).map_err(Error::clone)
    }
}

#[derive(Clone, Copy)]
struct Converter {
    /// MongoDB's sink puts a field's default in place of a null.
    fills_defaults: bool,
}

impl Converter {
    fn document(self, datum: Datum<'_>) -> Result<Option<Document>, DataError> {
        if datum.is_null() {
            return Ok(None);
        }
        match Reader::new(datum).next(datum.schema(), 0)? {
            Item::String(json) => parse_document(json).map(Some),
            Item::Bytes(bson) => Document::read(Raw::new(bson)?).map(Some),
            other => match Reader::whole(datum, |reader| self.value(reader, datum.schema(), 0))? {
                Bson::Document(document) => Ok(Some(document)),
                _ => Err(DataError::new(format!("it is {}, and not a struct, a map, JSON or BSON", other.type_name()))),
            },
        }
    }

    fn value<'a>(self, reader: &mut Reader<'a>, schema: Option<&'a Schema>, depth: usize) -> Result<Bson, DataError> {
        Ok(match reader.next(schema, depth)? {
            Item::Null => match schema.filter(|schema| self.fills_defaults && schema.default_value() != Value::Null) {
                Some(schema) => {
                    let mut packed = Vec::new();
                    schema.default_value().pack(Some(schema), &mut packed)?;
                    self.value(&mut Reader::new(Datum::msgpack(&packed)), Some(schema), depth)?
                }
                None => Bson::NULL,
            },
            Item::Boolean(flag) => flag.into(),
            Item::Int8(number) => i32::from(number).into(),
            Item::Int16(number) => i32::from(number).into(),
            Item::Int32(number) => number.into(),
            Item::Int64(number) => number.into(),
            Item::Float32(number) => f64::from(number).into(),
            Item::Float64(number) => number.into(),
            Item::String(text) => text.into(),
            Item::Bytes(bytes) => Bson::binary(0, bytes),
            Item::Decimal { unscaled, scale } => {
                Bson::read(BsonItem::Decimal(Decimal { unscaled: unscaled.into(), scale }.to_string().parse()?))?
            }
            Item::Date(days) => Bson::date_time(i64::from(days) * calendar::DAY_MS),
            Item::Time(millis) => Bson::date_time(millis.into()),
            Item::Timestamp(millis) => Bson::date_time(millis),
            Item::Array { len, items } => {
                (0..len).map(|_| self.value(reader, items, depth + 1)).collect::<Result<_, _>>()?
            }
            Item::Map { len, keys, values } => {
                let entry = |_| match reader.next(keys, depth + 1)? {
                    Item::String(name) => Ok((name.into(), self.value(reader, values, depth + 1)?)),
                    _ => Err(DataError::new("a map's keys must be strings")),
                };
                Bson::Document((0..len).map(entry).collect::<Result<_, _>>()?)
            }
            Item::Struct(fields) => {
                let mut document = Document::default();
                for field in fields {
                    let value = self
                        .value(reader, Some(field.schema()), depth + 1)
                        .map_err(|error| error.in_field(field.name()))?;
                    document.insert(field.name().into(), value);
                }
                document.into()
            }
        })
    }
}
