//! Which field of a message holds which part of a Connect value. One plan serves both writing and reading.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_model::{DataError, Field, Logical, Schema, Type, Value};
use protox::prost_reflect::{Cardinality, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};

use super::json_value::JsonMessage;
use super::names::{self, Companion, own_fields};
use super::settings::Options;
use super::well_known::PerSecond;
use super::wire::{DELIMITED, FIXED_32, FIXED_64, VARINT};
use ferrule_avro::scrubbed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Integer {
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
}

/// How one value is written.
pub enum Form {
    Bool,
    Integer(Integer),
    Float,
    Double,
    String,
    /// This also serves a message that holds itself, which is carried as its bytes.
    Bytes,
    Enum(Box<Symbols>),
    /// With no scale, the Connect value is the decimal's text.
    Decimal {
        scale: Option<i32>,
    },
    Date,
    Time(PerSecond),
    Timestamp(PerSecond),
    Json(JsonMessage),
    Struct(MessagePlan),
    /// A message whose one field is the value.
    Wrapper(MessagePlan),
    /// A message of a key and a value.
    Entry(MessagePlan),
}

impl Form {
    #[inline]
    pub fn wire_type(&self) -> u8 {
        match self {
            Self::Float | Self::Integer(Integer::Fixed32 | Integer::Sfixed32) => FIXED_32,
            Self::Double | Self::Integer(Integer::Fixed64 | Integer::Sfixed64) => FIXED_64,
            Self::Bool | Self::Integer(_) | Self::Enum(_) => VARINT,
            _ => DELIMITED,
        }
    }
}

pub struct Symbols {
    pub by_name: BTreeMap<String, i32>,
    pub by_number: BTreeMap<i32, String>,
}

pub struct MessagePlan {
    /// There is one for each of the Connect value's parts, in their order.
    pub members: Vec<Member>,
    /// The numbers of all the fields that the message declares.
    pub numbers: BTreeSet<u32>,
}

pub enum Member {
    /// The message has no field for it.
    Unplaced,
    Field(FieldPlan),
    /// A struct of which at most one field is set.
    OneOf {
        members: Vec<Member>,
        is_optional: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// A zero is left out, so the field cannot be null.
    Implicit,
    Explicit,
    /// This is proto2's `required`.
    Required,
    Repeated {
        is_packed: bool,
    },
}

pub struct FieldPlan {
    pub name: String,
    pub number: u32,
    pub label: Label,
    pub form: Form,
    /// Whether the Connect schema allows a null.
    pub is_optional: bool,
    /// What a null is written as, in MessagePack, if the operator has asked for defaults.
    pub default: Option<Vec<u8>>,
    pub null_flag: Option<u32>,
    pub null_indexes: Option<u32>,
}

pub struct Planner {
    options: Options,
    /// Some field of a message, or of the Connect schema, has no counterpart.
    pub is_partial: bool,
}

fn mismatch(schema: &Schema, kind: &Kind) -> DataError {
    DataError::new(format!("a {} does not fit the registered Protobuf type {kind:?}", schema.ty().name()))
}

fn integer(kind: &Kind) -> Option<Integer> {
    Some(match kind {
        Kind::Int32 | Kind::Enum(_) => Integer::Int32,
        Kind::Int64 => Integer::Int64,
        Kind::Uint32 => Integer::Uint32,
        Kind::Uint64 => Integer::Uint64,
        Kind::Sint32 => Integer::Sint32,
        Kind::Sint64 => Integer::Sint64,
        Kind::Fixed32 => Integer::Fixed32,
        Kind::Fixed64 => Integer::Fixed64,
        Kind::Sfixed32 => Integer::Sfixed32,
        Kind::Sfixed64 => Integer::Sfixed64,
        _ => return None,
    })
}

fn symbols(descriptor: &EnumDescriptor) -> Symbols {
    let by_name = descriptor.values().map(|value| (value.name().into(), value.number())).collect();
    let mut by_number = BTreeMap::new();
    for value in descriptor.values() {
        by_number.entry(value.number()).or_insert_with(|| value.name().into());
    }
    Symbols { by_name, by_number }
}

/// Returns the form for one of the messages that stand for a single value.
fn well_known(schema: &Schema, message: &MessageDescriptor) -> Option<Form> {
    let name = schema.name().filter(|_| matches!(schema.ty(), Type::Int64));
    Some(match (message.full_name(), schema.logical(), schema.ty()) {
        (names::DECIMAL, Some(Logical::Decimal { scale }), _) => Form::Decimal { scale: Some(scale) },
        (names::DECIMAL, _, Type::String) => Form::Decimal { scale: None },
        (names::DATE, Some(Logical::Date), _) => Form::Date,
        (names::TIME, Some(Logical::Time), _) => Form::Time(PerSecond::MILLIS),
        (names::TIME, ..) if name == Some(names::NANO_TIME) => Form::Time(PerSecond::NANOS),
        (names::TIMESTAMP, Some(Logical::Timestamp), _) => Form::Timestamp(PerSecond::MILLIS),
        (names::TIMESTAMP, ..) if name == Some("io.debezium.time.Timestamp") => Form::Timestamp(PerSecond::MILLIS),
        (names::TIMESTAMP, ..) if name == Some("io.debezium.time.MicroTimestamp") => Form::Timestamp(PerSecond::MICROS),
        (names::TIMESTAMP, ..) if name == Some(names::NANO_TIMESTAMP) => Form::Timestamp(PerSecond::NANOS),
        (own, _, Type::Bytes) if schema.name() == Some(own) => Form::Bytes,
        (own, _, Type::String) => Form::Json(JsonMessage::named(own)?),
        _ => return None,
    })
}

impl Planner {
    pub fn new(options: Options) -> Self {
        Self { options, is_partial: false }
    }

    /// The form is that of a message, whose bytes have no length before them.
    pub fn root(&mut self, schema: &Schema, message: &MessageDescriptor) -> Result<Form, DataError> {
        self.form(schema, &Kind::Message(message.clone()), true)
    }

    /// A wrapper's own field is not wrapped again, or a message that holds itself would be followed for ever.
    fn form(&mut self, schema: &Schema, kind: &Kind, may_wrap: bool) -> Result<Form, DataError> {
        Ok(match (schema.ty(), kind) {
            (_, Kind::Message(message)) if let Some(form) = well_known(schema, message) => form,
            (Type::Struct(fields), Kind::Message(message)) => Form::Struct(self.message(fields, message, true)?),
            (_, Kind::Message(message))
                if may_wrap && matches!(&own_fields(message)[..], [only] if only.name() == "value") =>
            {
                let value = Field::new("value", schema.with_type(schema.ty().clone()));
                Form::Wrapper(self.message(&[value], message, false)?)
            }
            (Type::Boolean, Kind::Bool) => Form::Bool,
            (Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64, _) if let Some(integer) = integer(kind) => {
                Form::Integer(integer)
            }
            (Type::Float32, Kind::Float) => Form::Float,
            (Type::Float32 | Type::Float64, Kind::Double) => Form::Double,
            (Type::String, Kind::String) => Form::String,
            (Type::String, Kind::Enum(descriptor)) => Form::Enum(symbols(descriptor).into()),
            (Type::Bytes, Kind::Bytes) if schema.logical().is_none() => Form::Bytes,
            _ => return Err(mismatch(schema, kind)),
        })
    }

    fn message(
        &mut self,
        fields: &[Field],
        message: &MessageDescriptor,
        may_wrap: bool,
    ) -> Result<MessagePlan, DataError> {
        let mut unused =
            BTreeMap::from_iter(own_fields(message).into_iter().map(|field| (field.name().to_owned(), field)));
        let members = self.members(fields, &mut unused, may_wrap)?;
        if let Some(required) = unused.values().find(|field| field.is_required()) {
            let reason = "the record lacks it, and the registered Protobuf schema requires it";
            return Err(DataError::new(reason).in_field(required.name()));
        }
        self.is_partial |= !unused.is_empty();
        Ok(MessagePlan { members, numbers: message.fields().map(|field| field.number()).collect() })
    }

    fn members(
        &mut self,
        fields: &[Field],
        unused: &mut BTreeMap<String, FieldDescriptor>,
        may_wrap: bool,
    ) -> Result<Vec<Member>, DataError> {
        let member = |field: &Field| {
            let schema = field.schema();
            let target = unused.remove(field.name()).or_else(|| unused.remove(&scrubbed(field.name())));
            let member = match target {
                Some(target) => self.field(field, &target, may_wrap).map(Member::Field),
                None if schema.name().is_some_and(|name| name.starts_with(names::UNION)) => {
                    let members = self.members(schema.fields(), unused, true);
                    members.map(|members| Member::OneOf { members, is_optional: schema.is_optional() })
                }
                None => {
                    self.is_partial = true;
                    Ok(Member::Unplaced)
                }
            };
            member.map_err(|error| error.in_field(field.name()))
        };
        fields.iter().map(member).collect()
    }

    fn field(&mut self, field: &Field, target: &FieldDescriptor, may_wrap: bool) -> Result<FieldPlan, DataError> {
        let schema = field.schema();
        let kind = target.kind();
        let is_repeated = target.is_list() || target.is_map();
        let form = match (schema.ty(), &kind) {
            _ if target.is_group() => return Err(DataError::new("Protobuf's groups are not supported. Use a message")),
            _ if !is_repeated => self.form(schema, &kind, may_wrap)?,
            (Type::Array(items), _) => self.form(items, &kind, true)?,
            (Type::Map(keys, values), Kind::Message(entry)) => {
                let parts = [Field::new("key", keys.clone()), Field::new("value", values.clone())];
                Form::Entry(self.message(&parts, entry, true)?)
            }
            _ => return Err(DataError::new(format!("a {} does not fit a repeated field", schema.ty().name()))),
        };
        let label = match target.cardinality() {
            Cardinality::Repeated => Label::Repeated { is_packed: target.is_packed() },
            Cardinality::Required => Label::Required,
            Cardinality::Optional if target.supports_presence() => Label::Explicit,
            Cardinality::Optional => Label::Implicit,
        };
        let default = Some(schema.default_value()).filter(|value| self.options.fills_defaults && *value != Value::Null);
        let pack = |value: Value| {
            let mut packed = Vec::new();
            value.pack(Some(schema), &mut packed).map(|()| packed)
        };
        Ok(FieldPlan {
            name: field.name().into(),
            number: target.number(),
            label,
            form,
            is_optional: schema.is_optional(),
            default: default.map(pack).transpose()?,
            null_flag: Companion::IsNull.of(target),
            null_indexes: Companion::NullIndexes.of(target),
        })
    }
}
