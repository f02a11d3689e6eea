//! From JSON to a packed value.

use std::collections::BTreeMap;

use ferrule_sdk::model::json::{Kind, Node, ValueReader};
use ferrule_sdk::model::msgpack::{Item, NIL, pack};
use ferrule_sdk::model::{DataError, Field};
use ferrule_sdk::prelude::*;

use crate::shape::Shape;

type Done = Result<(), DataError>;

pub struct Reader<'a> {
    pub values: ValueReader,
    pub out: &'a mut Vec<u8>,
}

impl Reader<'_> {
    pub fn read(&mut self, node: Node<'_>, schema: &Schema, shape: &Shape) -> Done {
        match (shape, schema.ty(), node.kind()) {
            (Shape::Plain, ..) | (.., Kind::Null) => self.values.read(node, Some(schema), self.out),
            (Shape::JsonText, ..) => {
                pack(Item::String(node.source()), true, self.out);
                Ok(())
            }
            (Shape::OneOf(shapes), ..) => self.one_of(node, schema.fields(), shapes),
            (Shape::Struct(shapes), _, Kind::Object) => self.structure(node, schema.fields(), shapes),
            (Shape::Array(shape), Type::Array(items), Kind::Array) => {
                pack(Item::Array { len: node.children().count(), items: None }, true, self.out);
                node.children().try_for_each(|item| self.read(item, items, shape))
            }
            (Shape::Object(shape), Type::Map(_, values), Kind::Object) => {
                let members = self.distinct_members(node)?;
                pack(Item::Map { len: members.len(), keys: None, values: None }, true, self.out);
                members.into_iter().try_for_each(|(name, value)| {
                    pack(Item::String(&name), true, self.out);
                    self.read(value, values, shape)
                })
            }
            (Shape::Entries(shapes), Type::Map(keys, values), Kind::Array) => {
                pack(Item::Map { len: node.children().count(), keys: None, values: None }, true, self.out);
                node.children().try_for_each(|entry| {
                    self.member(entry.get("key"), keys, &shapes[0])?;
                    self.member(entry.get("value"), values, &shapes[1])
                })
            }
            (_, ty, _) => Err(DataError::new(format!("the schema says {}, which cannot hold the value", ty.name()))),
        }
    }

    fn distinct_members<'n>(&mut self, object: Node<'n>) -> Result<BTreeMap<String, Node<'n>>, DataError> {
        let members = BTreeMap::from_iter(object.members().map(|(name, value)| (name.into_owned(), value)));
        if members.len() < object.members().count() {
            self.values.alterations.allow("an object has a member twice. Have its producer write it once")?;
        }
        Ok(members)
    }

    fn member(&mut self, node: Option<Node<'_>>, schema: &Schema, shape: &Shape) -> Done {
        if let Some(node) = node {
            return self.read(node, schema, shape);
        }
        let uses_default = !schema.is_optional() || self.values.replace_null_with_default;
        match if uses_default { schema.default_value() } else { Value::Null } {
            Value::Null if !schema.is_optional() => Err(DataError::new("it is missing, and the schema requires it")),
            value => value.pack(Some(schema), self.out),
        }
    }

    fn structure(&mut self, node: Node<'_>, fields: &[Field], shapes: &[Shape]) -> Done {
        let mut members = self.distinct_members(node)?;
        pack(Item::Struct(fields), true, self.out);
        for (field, shape) in fields.iter().zip(shapes) {
            let member = members.remove(field.name());
            self.member(member, field.schema(), shape).map_err(|error| error.in_field(field.name()))?;
        }
        members.keys().try_for_each(|name| {
            self.values
                .alterations
                .allow(format_args!("the schema lacks the member '{name:.100}'. Add it to the schema"))
        })
    }

    /// Sets the first field that holds the value exactly.
    fn one_of(&mut self, node: Node<'_>, fields: &[Field], shapes: &[Shape]) -> Done {
        pack(Item::Struct(fields), true, self.out);
        for (position, (field, shape)) in fields.iter().zip(shapes).enumerate() {
            let start = self.out.len();
            let values = ValueReader { alterations: ValueReader::exact().alterations, ..self.values };
            if (Reader { values, out: self.out }).read(node, field.schema(), shape).is_ok() {
                self.out.extend(std::iter::repeat_n(NIL, fields.len() - position - 1));
                return Ok(());
            }
            self.out.truncate(start);
            self.out.push(NIL);
        }
        Err(DataError::new("the value fits no branch of the schema's oneOf"))
    }
}
