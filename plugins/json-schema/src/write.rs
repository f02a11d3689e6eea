//! From a packed value to JSON.

use ferrule_lib_common::values::{children, item};
use ferrule_sdk::model::DataError;
use ferrule_sdk::model::json::{self, Document, write_string};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::shape::Shape;

type Done = Result<(), DataError>;

pub struct Writer<'a> {
    pub values: json::Writer,
    pub out: &'a mut Vec<u8>,
}

impl Writer<'_> {
    pub fn write(&mut self, value: Datum<'_>, shape: &Shape) -> Done {
        match shape {
            Shape::Plain => self.values.write(value, value.schema(), self.out),
            _ if value.is_null() => self.values.write(value, value.schema(), self.out),
            Shape::JsonText => self.json_text(value),
            Shape::OneOf(shapes) => self.one_of(value, shapes),
            Shape::Struct(shapes) => {
                let fields = value.schema().map_or(&[][..], Schema::fields).iter().zip(shapes);
                self.list(*b"{}", fields.zip(children(value)?), |this, ((field, shape), value)| {
                    this.member(field.name(), value, shape).map_err(|error| error.in_field(field.name()))
                })
            }
            Shape::Array(shape) => self.list(*b"[]", children(value)?, |this, item| this.write(item, shape)),
            Shape::Object(shape) => {
                self.list(*b"{}", children(value)?.chunks(2), |this, entry| match item(entry[0])? {
                    Item::String(name) => this.member(name, entry[1], shape),
                    _ => Err(DataError::new("a map with string keys has a null key, which JSON cannot hold")),
                })
            }
            Shape::Entries(shapes) => self.list(*b"[]", children(value)?.chunks(2), |this, entry| {
                let parts = ["key", "value"].into_iter().zip(entry).zip(&**shapes);
                this.list(*b"{}", parts, |this, ((name, value), shape)| this.member(name, *value, shape))
            }),
        }
    }

    fn list<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Done,
    ) -> Done {
        self.out.push(open);
        for (position, item) in items.into_iter().enumerate() {
            if position > 0 {
                self.out.push(b',');
            }
            write(self, item)?;
        }
        self.out.push(close);
        Ok(())
    }

    fn member(&mut self, name: &str, value: Datum<'_>, shape: &Shape) -> Done {
        write_string(name, self.out);
        self.out.push(b':');
        self.write(value, shape)
    }

    fn json_text(&mut self, value: Datum<'_>) -> Done {
        let not_json = || DataError::new("the schema says that the text is JSON, and it is not");
        let Item::String(text) = item(value)? else { return Err(not_json()) };
        if Document::default().parse(text)?.is_none_or(|root| root.is_followed()) {
            return Err(not_json());
        }
        self.out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    fn one_of(&mut self, value: Datum<'_>, shapes: &[Shape]) -> Done {
        let mut set = children(value)?.into_iter().zip(shapes).filter(|(value, _)| !value.is_null());
        match (set.next(), set.next()) {
            (Some((value, shape)), None) => self.write(value, shape),
            _ => Err(DataError::new("exactly one field of a oneOf must be set")),
        }
    }
}
