//! Keeps the schemas that are made for events, since a converter knows a schema by its address.

use std::sync::Arc;

use ferrule_model::{Field, Schema, SchemaRef, Type};

use super::event::Attribute;

const MAX_SCHEMAS: usize = 1000;

#[derive(Default)]
pub struct Schemas(Vec<SchemaRef>);

impl Schemas {
    fn find_or_add(&mut self, is_it: impl Fn(&Schema) -> bool, make: impl FnOnce() -> Schema) -> SchemaRef {
        if let Some(known) = self.0.iter().rfind(|known| is_it(known)) {
            return known.clone();
        }
        if self.0.len() >= MAX_SCHEMAS {
            self.0.clear();
        }
        self.0.push_mut(make().into()).clone()
    }

    pub fn of_data(&mut self, name: &str, fields: &[&Field]) -> SchemaRef {
        let is_same = |(known, field): (&Field, &&Field)| {
            known.name() == field.name() && Arc::ptr_eq(known.schema(), field.schema())
        };
        self.find_or_add(
            |known| {
                known.fields().len() == fields.len()
                    && known.fields().iter().zip(fields).all(is_same)
                    && known.name() == Some(name)
            },
            || Schema::new(Type::Struct(fields.iter().copied().cloned().collect())).named(name),
        )
    }

    /// With a `data` schema, the event has that as its last field.
    pub fn of_event(&mut self, name: &str, attributes: &[Attribute], data: Option<&SchemaRef>) -> SchemaRef {
        let is_same = |(known, attribute): (&Field, &Attribute)| {
            known.name() == attribute.name
                && known.schema().ty().name() == attribute.ty.name()
                && known.schema().is_optional() == attribute.is_optional
        };
        let is_it = |known: &Schema| {
            known.name() == Some(name)
                && known.fields().len() == attributes.len() + usize::from(data.is_some())
                && data.is_none_or(|data| Arc::ptr_eq(known.fields()[attributes.len()].schema(), data))
                && known.fields().iter().zip(attributes).all(is_same)
        };
        self.find_or_add(is_it, || {
            let fields = attributes.iter().map(|Attribute { name, ty, is_optional, .. }| {
                let schema = Schema::new(ty.clone());
                Field::new(name, if *is_optional { schema.optional() } else { schema })
            });
            Schema::new(Type::Struct(fields.chain(data.map(|data| Field::new("data", data.clone()))).collect()))
                .named(name)
        })
    }
}
