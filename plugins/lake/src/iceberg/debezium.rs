//! Iceberg's `DebeziumTransform`, which turns an envelope into its row with the field `_cdc`.

use std::marker::PhantomData;
use std::sync::Arc;

use ferrule_lib_common::settings::{ConfigExt, text};
use ferrule_lib_common::values::Members;
use ferrule_lib_events::{is_envelope, members};
use ferrule_sdk::model::Field;
use ferrule_sdk::prelude::*;

use super::Vendor;

const PATTERN: &str = "cdc.target.pattern";

pub struct DebeziumTransform<V> {
    target_pattern: String,
    /// The last schemas of a row and of its key, with the one that was made of them.
    last: Option<(SchemaRef, Option<SchemaRef>, SchemaRef)>,
    vendor: PhantomData<V>,
}

impl<V: Vendor> Plugin for DebeziumTransform<V> {
    const CLASS: &str = V::DEBEZIUM_TRANSFORM;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            text(PATTERN, "The value of _cdc.target, in which {db} and {table} stand for the source's.")
                .default("{db}.{table}"),
        ]
    }
}

/// A truncate has no row, and so only `_cdc`.
fn with_metadata(row: Option<&SchemaRef>, key: Option<&SchemaRef>) -> SchemaRef {
    let own = [
        ("op", Schema::new(Type::String)),
        ("ts", Schema::of(Logical::Timestamp)),
        ("offset", Schema::new(Type::Int64).optional()),
        ("source", Schema::new(Type::String)),
        ("target", Schema::new(Type::String)),
    ];
    let metadata = Schema::structure(own.into_iter().chain(key.map(|key| ("key", (**key).clone()))));
    let fields = [row.map_or(&[][..], |row| row.fields()), &[Field::new("_cdc", metadata)]].concat();
    row.map_or(Schema::new(Type::Boolean), |row| (**row).clone()).with_type(Type::Struct(fields)).into()
}

impl<V> DebeziumTransform<V> {
    fn schema(&mut self, row: &SchemaRef, key: Option<&SchemaRef>) -> SchemaRef {
        let is_known = |(own_row, own_key, _): &(SchemaRef, Option<SchemaRef>, SchemaRef)| {
            Arc::ptr_eq(own_row, row) && own_key.as_ref().map(Arc::as_ptr) == key.map(Arc::as_ptr)
        };
        self.last.take_if(|last| !is_known(last));
        self.last.get_or_insert_with(|| (row.clone(), key.cloned(), with_metadata(Some(row), key))).2.clone()
    }
}

impl<V: Vendor> Transform for DebeziumTransform<V> {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self {
            target_pattern: config.given(PATTERN).unwrap_or("{db}.{table}").into(),
            last: None,
            vendor: PhantomData,
        })
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let Some(envelope) = members(record.value())? else {
            out.keep();
            return Ok(());
        };
        let (op, row) = match envelope.text("op").filter(|_| is_envelope(&envelope)) {
            Some("c" | "r") => ("I", envelope.get("after")),
            Some("u") => ("U", envelope.get("after")),
            Some("d") => ("D", envelope.get("before")),
            Some("t") => ("T", Datum::NULL),
            _ => {
                return Err(Error::bad_record(
                    "it is no change of a row. Apply the transform only to the topics of tables",
                ));
            }
        };
        let source = Members::of(envelope.get("source"))?;
        let database = source.text("schema").or(source.text("db")).unwrap_or_default();
        let table = source.text("table").unwrap_or_default();
        let millis = envelope.integer("ts_ms").unwrap_or_default();
        let names =
            [format!("{database}.{table}"), self.target_pattern.replace("{db}", database).replace("{table}", table)];
        let [source, target] = names.map(Value::from);
        let key = Some(record.key()).filter(|key| !key.is_null());
        let key_value = key.map(Datum::to_value).transpose()?;
        let (value, schema) = match (row.to_value()?, record.value().schema) {
            (Value::Null, _) if op != "T" => return Err(Error::bad_record("the change has no row")),
            (row_value, Some(_)) => {
                let key_schema = key.and_then(|key| key.schema);
                let mut metadata = vec![op.into(), Value::Timestamp(millis), Value::Null, source, target];
                metadata.extend(key_value.filter(|_| key_schema.is_some()));
                let mut values = if let Value::Struct(values) = row_value { values } else { Vec::new() };
                values.push(Value::Struct(metadata));
                let schema =
                    row.schema.map_or_else(|| with_metadata(None, key_schema), |row| self.schema(row, key_schema));
                (Value::Struct(values), Some(schema))
            }
            (row_value, None) => {
                let own = [("op", op.into()), ("ts", Value::Int64(millis)), ("source", source), ("target", target)];
                let key = key_value.filter(|key| matches!(key, Value::Map(_))).map(|key| ("key", key));
                let metadata = own.into_iter().chain(key).map(|(name, value)| (name.into(), value)).collect();
                let mut members = if let Value::Map(members) = row_value { members } else { Vec::new() };
                members.push(("_cdc".into(), Value::Map(metadata)));
                (Value::Map(members), None)
            }
        };
        let mut packed = Vec::new();
        value.pack(schema.as_deref(), &mut packed)?;
        out.push(record.topic(), record.key(), Datum { schema: schema.as_ref(), ..Datum::msgpack(&packed) }).map(drop)
    }
}
