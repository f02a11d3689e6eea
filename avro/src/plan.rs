//! How the values of a Connect schema are written under an Avro schema. This is worked out once for each pair.

use ferrule_model::{Alterations, DataError, Datum, Field, Logical, Schema, Type, Value};

use crate::encode::Encoder;
use crate::options::MappingOptions;
use crate::schema::{AvroSchema, AvroType, RecordField, names, simple_name};
use crate::to_connect::default_value;

pub struct EncodingPlan {
    /// If the Avro schema is a union, this is its branch for a null.
    pub null_branch: Option<i64>,
    /// If the Avro schema is a union, this is its branch for any other value.
    pub value_branch: Option<i64>,
    pub form: EncodeAs,
}

impl EncodingPlan {
    pub fn outside_union(form: EncodeAs) -> Self {
        Self { null_branch: None, value_branch: None, form }
    }
}

pub enum EncodeAs {
    Boolean,
    Integer,
    Float,
    Double,
    /// Text or bytes, after their length.
    LengthPrefixed,
    Fixed(usize),
    Enum(Vec<String>),
    Array(Box<EncodingPlan>),
    Map(Box<EncodingPlan>),
    /// A map that is written as an array of records, each with a key and a value.
    Entries(Box<[EncodingPlan; 2]>),
    /// `layout` is set if the Avro record has other fields than the struct, or another order.
    Record {
        fields: Vec<FieldPlan>,
        layout: Option<Vec<FieldSource>>,
    },
    /// A struct of which one field is set.
    Union(Vec<EncodingPlan>),
    Anything,
}

pub struct FieldPlan {
    /// This is `None` if the Avro record lacks the field.
    pub plan: Option<EncodingPlan>,
    /// What a null is written as, if the field has a default.
    pub default: Option<Vec<u8>>,
}

/// Where a field of the Avro record comes from.
pub enum FieldSource {
    /// The field of the struct that has this index.
    Field(usize),
    /// The Avro default, encoded.
    Default(Vec<u8>),
}

fn mismatch(schema: &Schema, avro: &AvroSchema) -> DataError {
    DataError::new(format!("a {} does not fit the registered Avro type {}", schema.ty().name(), avro.label()))
}

impl MappingOptions {
    pub fn plan(self, schema: Option<&Schema>, avro: &AvroSchema) -> Result<EncodingPlan, DataError> {
        let (schema, branches) = match (schema, &avro.ty) {
            (None, AvroType::Anything) => return Ok(EncodingPlan::outside_union(EncodeAs::Anything)),
            (None, _) => return Err(DataError::new("a value with no schema does not fit the registered Avro schema")),
            (Some(schema), AvroType::Union(branches)) => (schema, branches),
            (Some(schema), _) => return self.form(schema, avro).map(EncodingPlan::outside_union),
        };
        let null_branch = branches.iter().position(|branch| branch.is_null()).map(|at| at as i64);
        if schema.name() == Some(names::UNION) {
            let members = schema.fields().iter().map(|field| self.plan(Some(field.schema()), avro));
            return Ok(EncodingPlan {
                null_branch,
                value_branch: None,
                form: EncodeAs::Union(members.collect::<Result<_, _>>()?),
            });
        }
        let mut candidates: Vec<_> = (0..).zip(branches).filter(|(_, branch)| !branch.is_null()).collect();
        candidates.sort_by_key(|(_, branch)| !is_preferred(schema, branch));
        let mut plans = candidates.iter().map(|&(at, branch)| {
            Ok(EncodingPlan { null_branch, value_branch: Some(at), form: self.form(schema, branch)? })
        });
        // The first branch that fits is taken. If none does, the error is that of the most likely one.
        let first = plans.next().unwrap_or_else(|| Err(mismatch(schema, avro)));
        first.or_else(|error| plans.find_map(Result::ok).ok_or(error))
    }

    fn form(self, schema: &Schema, avro: &AvroSchema) -> Result<EncodeAs, DataError> {
        // Under another scale or unit, the same number would mean something else.
        let has_same_unit = match (schema.logical(), avro.text_property("logicalType")) {
            (Some(Logical::Decimal { scale }), Some("decimal")) => {
                avro.number_property("scale").unwrap_or(0) == i64::from(scale)
            }
            (Some(Logical::Date), Some(other)) => other == "date",
            (Some(Logical::Time), Some(other)) => other == "time-millis",
            (Some(Logical::Timestamp), Some(other)) => other.ends_with("timestamp-millis"),
            _ => true,
        };
        let is_int = matches!(schema.ty(), Type::Int8 | Type::Int16 | Type::Int32);
        let is_integer = is_int || matches!(schema.ty(), Type::Int64);
        Ok(match (schema.ty(), &avro.ty, avro.map_entry()) {
            _ if !has_same_unit => return Err(DataError::new("the registered Avro type has another scale or unit")),
            (Type::Boolean, AvroType::Boolean, _) => EncodeAs::Boolean,
            (_, AvroType::Int, _) if is_int => EncodeAs::Integer,
            (_, AvroType::Long, _) if is_integer => EncodeAs::Integer,
            (ty, AvroType::Float, _) if is_integer || matches!(ty, Type::Float32) => EncodeAs::Float,
            (ty, AvroType::Double, _) if is_integer || matches!(ty, Type::Float32 | Type::Float64) => EncodeAs::Double,
            (Type::String, AvroType::String | AvroType::Bytes, _) | (Type::Bytes, AvroType::Bytes, _) => {
                EncodeAs::LengthPrefixed
            }
            (Type::Bytes, AvroType::Fixed(size), _) => EncodeAs::Fixed(*size),
            (Type::String, AvroType::Enum(symbols), _) => EncodeAs::Enum(symbols.clone()),
            (Type::Array(items), AvroType::Array(inner), _) => EncodeAs::Array(self.plan(Some(items), inner)?.into()),
            (Type::Map(keys, values), AvroType::Map(inner), _) if matches!(keys.ty(), Type::String) => {
                EncodeAs::Map(self.plan(Some(values), inner)?.into())
            }
            (Type::Map(keys, values), _, Some((key, value))) => {
                EncodeAs::Entries([self.plan(Some(keys), &key.avro)?, self.plan(Some(values), &value.avro)?].into())
            }
            (Type::Struct(fields), AvroType::Record(targets), _) => self.record(fields, targets)?,
            _ => return Err(mismatch(schema, avro)),
        })
    }

    fn record(self, fields: &[Field], targets: &[RecordField]) -> Result<EncodeAs, DataError> {
        let names: Vec<_> = fields.iter().map(|field| self.scrubbed(field.name())).collect();
        let mut plans: Vec<_> = fields.iter().map(|_| FieldPlan { plan: None, default: None }).collect();
        let mut source = |target: &RecordField| {
            let mut known_as = std::iter::once(&target.name).chain(&target.aliases);
            let Some(at) = known_as.find_map(|known| names.iter().position(|name| name == known)) else {
                return self.default_of(target).map(FieldSource::Default);
            };
            let schema = fields[at].schema();
            let plan = self.plan(Some(schema), &target.avro)?;
            let default = Some(schema.default_value()).filter(|value| *value != Value::Null && !self.ignore_defaults);
            let default = default.map(|value| encoded(&value, schema, &plan)).transpose()?;
            plans[at] = FieldPlan { plan: Some(plan), default };
            Ok(FieldSource::Field(at))
        };
        let layout = targets.iter().map(|target| source(target).map_err(|error| error.in_field(&target.name)));
        let layout = layout.collect::<Result<Vec<_>, _>>()?;
        let is_in_order =
            layout.iter().enumerate().all(|(at, source)| matches!(source, FieldSource::Field(from) if *from == at));
        Ok(EncodeAs::Record { fields: plans, layout: (!is_in_order).then_some(layout) })
    }

    fn default_of(self, field: &RecordField) -> Result<Vec<u8>, DataError> {
        let schema = self.connect_schema(&field.avro, None)?;
        let value = field.default.as_ref().and_then(|json| default_value(json, &schema));
        let value = value
            .ok_or_else(|| DataError::new("the record lacks it, and the registered Avro schema has no default"))?;
        encoded(&value, &schema, &self.plan(Some(&schema), &field.avro)?)
    }
}

fn encoded(value: &Value, schema: &Schema, plan: &EncodingPlan) -> Result<Vec<u8>, DataError> {
    let mut packed = Vec::new();
    let mut out = Vec::new();
    value.pack(Some(schema), &mut packed)?;
    Encoder::write(Datum::msgpack(&packed), Some(schema), plan, &mut out, &mut Alterations::new(false))?;
    Ok(out)
}

/// Whether this is the branch that the schema would itself become, and not only one that could hold it.
fn is_preferred(schema: &Schema, branch: &AvroSchema) -> bool {
    let is_named = schema.parameter(names::ENUM).or(schema.parameter(names::FIXED_SIZE)).is_some();
    match (schema.ty(), &branch.ty) {
        (Type::Struct(_), _) | (_, AvroType::Enum(_) | AvroType::Fixed(_)) => schema.name().is_some_and(|name| {
            name == branch.label()
                || branch.text_property("connect.name") == Some(name)
                || simple_name(name) == branch.label()
        }),
        (Type::String, AvroType::String) | (Type::Bytes, AvroType::Bytes) => !is_named,
        (Type::Int8 | Type::Int16 | Type::Int32, AvroType::Int) | (Type::Int64, AvroType::Long) => true,
        (Type::Float32, AvroType::Float) | (Type::Float64, AvroType::Double) => true,
        _ => false,
    }
}
