//! From a Protobuf message to a Connect schema, as Confluent's converter gives it.

use ferrule_model::json::{JSON_TEXT, parse_schema};
use ferrule_model::{DataError, Field, Logical, MAX_DEPTH, Schema, Type};
use protox::prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};

use super::files::meta_parameter;
use super::json_value::JsonMessage;
use super::names::{self, Companion, own_fields};
use super::plan::{Form, Planner};
use super::settings::{Nulls, Options};

/// A name can refer to a large message, so a short schema could expand to a huge tree.
const MAX_TYPES: usize = 200_000;

/// A message that was made from a Connect schema has that in an option. It counts only while it still describes the
/// message, since someone may have edited the fields.
pub fn schema_and_form(message: &MessageDescriptor, options: Options) -> Result<(Schema, Form), DataError> {
    let embedded =
        meta_parameter(message.parent_pool(), &message.options(), names::MESSAGE_META, names::CONNECT_SCHEMA);
    if let Some(schema) = embedded.filter(|_| options.metadata).and_then(|text| parse_schema(&text).ok()) {
        let mut planner = Planner::new(options);
        if let Ok(form) = planner.root(&schema, message)
            && !planner.is_partial
        {
            return Ok((schema, form));
        }
    }
    let mut translator = Translator { options, enclosing: Vec::new(), types: 0 };
    let schema = match wrapped_field(message) {
        Some(value) => translator.value(&value)?,
        None => translator.message(message, None)?,
    };
    let form = Planner::new(options).root(&schema, message)?;
    Ok((schema, form))
}

/// Returns the one field of a message such as `google.protobuf.StringValue`.
fn wrapped_field(message: &MessageDescriptor) -> Option<FieldDescriptor> {
    let is_wrapper = message.package_name() == "google.protobuf" && message.name().ends_with("Value");
    message.get_field_by_name("value").filter(|_| is_wrapper)
}

/// Confluent's converter writes a map as a repeated message of this form.
fn map_entry(field: &FieldDescriptor) -> Option<(FieldDescriptor, FieldDescriptor)> {
    let Kind::Message(entry) = field.kind() else { return None };
    let [key, value] = own_fields(&entry).try_into().ok()?;
    let has_names = entry.name().ends_with("Entry") && key.name() == "key" && value.name() == "value";
    (field.is_map() || field.is_list() && has_names && entry.oneofs().all(|oneof| oneof.is_synthetic()))
        .then_some((key, value))
}

fn parameter(field: &FieldDescriptor, name: &str) -> Option<String> {
    meta_parameter(field.parent_pool(), &field.options(), names::FIELD_META, name)
}

struct Translator {
    options: Options,
    /// The names of the messages that are being translated.
    enclosing: Vec<String>,
    types: usize,
}

impl Translator {
    fn count_types(&mut self, count: usize) -> Result<(), DataError> {
        self.types += count;
        if self.types > MAX_TYPES {
            return Err(DataError::new(format!("the schema stands for more than {MAX_TYPES} types")));
        }
        Ok(())
    }

    fn message(&mut self, message: &MessageDescriptor, field: Option<&FieldDescriptor>) -> Result<Schema, DataError> {
        let name = message.full_name();
        let nanoseconds = |name| Schema::new(Type::Int64).named(name).with_version(1);
        Ok(match name {
            names::DECIMAL => match field.and_then(|field| parameter(field, "scale")?.parse().ok()) {
                Some(scale) => Schema::of(Logical::Decimal { scale }),
                // Each value has its own scale, which only its text can keep.
                None => Schema::new(Type::String).named(name),
            },
            names::DATE => Schema::of(Logical::Date),
            names::TIME if self.options.nanoseconds => nanoseconds(names::NANO_TIME),
            names::TIME => Schema::of(Logical::Time),
            names::TIMESTAMP if self.options.nanoseconds => nanoseconds(names::NANO_TIMESTAMP),
            names::TIMESTAMP => Schema::of(Logical::Timestamp),
            _ if JsonMessage::named(name).is_some() => Schema::new(Type::String).named(JSON_TEXT),
            _ if let Some(value) = wrapped_field(message).filter(|_| self.options.nulls == Nulls::Wrapped) => {
                self.value(&value)?
            }
            _ if self.holds_itself(message) => Schema::new(Type::Bytes).named(name),
            _ => {
                self.enclosing.push(name.into());
                let fields = self.fields(message)?;
                self.enclosing.pop();
                Schema::new(Type::Struct(fields)).named(if self.options.full_names { name } else { message.name() })
            }
        })
    }

    /// A Connect schema cannot hold itself, or be of any depth. Each message may add up to three levels to it.
    fn holds_itself(&self, message: &MessageDescriptor) -> bool {
        self.enclosing.len() >= MAX_DEPTH / 3 || self.enclosing.iter().any(|outer| outer == message.full_name())
    }

    /// The oneofs come first, as in Confluent's converter.
    fn fields(&mut self, message: &MessageDescriptor) -> Result<Vec<Field>, DataError> {
        let mut fields = Vec::new();
        for (index, oneof) in message.oneofs().enumerate().filter(|(_, oneof)| !oneof.is_synthetic()) {
            let members = oneof.fields().map(|field| Ok(Field::new(field.name(), self.field(&field)?.optional())));
            let members = members.collect::<Result<_, DataError>>()?;
            let name =
                if self.options.numbered_unions { format!("{}_{index}", oneof.name()) } else { oneof.name().into() };
            if message.get_field_by_name(&name).is_some() {
                return Err(DataError::new(format!(
                    "{name} is a field and a oneof. Set generate.index.for.unions=false"
                )));
            }
            let schema = Schema::new(Type::Struct(members)).named(format!("{}{}", names::UNION, oneof.name()));
            fields.push(Field::new(name, schema.optional()));
        }
        let is_alone = |field: &FieldDescriptor| field.containing_oneof().is_none_or(|oneof| oneof.is_synthetic());
        for field in own_fields(message).into_iter().filter(is_alone) {
            fields.push(Field::new(field.name(), self.field(&field).map_err(|error| error.in_field(field.name()))?));
        }
        Ok(fields)
    }

    fn field(&mut self, field: &FieldDescriptor) -> Result<Schema, DataError> {
        let schema = match (map_entry(field), field.kind()) {
            (Some((key, value)), Kind::Message(entry)) if !self.holds_itself(&entry) => {
                self.enclosing.push(entry.full_name().into());
                let keys =
                    if key.supports_presence() && !field.is_map() { self.field(&key)? } else { self.required(&key)? };
                let map = Schema::new(Type::Map(keys.into(), self.field(&value)?.into()));
                self.enclosing.pop();
                map
            }
            _ => self.required(field)?,
        };
        let can_be_null = field.supports_presence() && !field.is_required() || Companion::IsNull.of(field).is_some();
        let schema = schema.with_parameter(names::TAG, field.number().to_string());
        Ok(if can_be_null || !self.options.reads_required { schema.optional() } else { schema })
    }

    fn required(&mut self, field: &FieldDescriptor) -> Result<Schema, DataError> {
        let value = self.value(field)?;
        if !field.is_list() && !field.is_map() {
            return Ok(value);
        }
        let can_be_null = Companion::NullIndexes.of(field).is_some() || !self.options.reads_required;
        Ok(Schema::new(Type::Array(if can_be_null { value.optional() } else { value }.into())))
    }

    /// Translates the type of a field, or of its items.
    fn value(&mut self, field: &FieldDescriptor) -> Result<Schema, DataError> {
        self.count_types(1)?;
        Ok(Schema::new(match field.kind() {
            Kind::Message(message) => return self.message(&message, Some(field)),
            Kind::Enum(descriptor) => return self.enumeration(&descriptor),
            Kind::Bool => Type::Boolean,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => match parameter(field, names::CONNECT_TYPE).as_deref() {
                Some("int8") => Type::Int8,
                Some("int16") => Type::Int16,
                _ => Type::Int32,
            },
            Kind::Float => Type::Float32,
            Kind::Double => Type::Float64,
            Kind::String => Type::String,
            Kind::Bytes => Type::Bytes,
            _ => Type::Int64,
        }))
    }

    fn enumeration(&mut self, descriptor: &EnumDescriptor) -> Result<Schema, DataError> {
        self.count_types(descriptor.values().len())?;
        let name = if self.options.full_names { descriptor.full_name() } else { descriptor.name() };
        let symbols =
            descriptor.values().map(|value| (format!("{}.{}", names::ENUM, value.name()), value.number().to_string()));
        let ty = if self.options.enums_as_numbers { Type::Int32 } else { Type::String };
        Ok(Schema::new(ty).named(name).with_parameter(names::ENUM, descriptor.name()).with_parameters(symbols))
    }
}
