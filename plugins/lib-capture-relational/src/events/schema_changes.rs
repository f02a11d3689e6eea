//! The records on the schema-change topic.

use ferrule_lib_events::{logical, optional, put, put_struct};
use ferrule_sdk::model::Field;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::sender::Events;

pub struct SchemaChanges {
    key: SchemaRef,
    value: SchemaRef,
    changes: SchemaRef,
}

pub struct TableChange {
    /// `CREATE`, `ALTER` or `DROP`.
    pub verb: &'static str,
    pub id: String,
    pub table: Option<TableDescription>,
}

pub struct TableDescription {
    pub charset: Option<String>,
    pub key: Vec<String>,
    pub columns: Vec<ColumnDescription>,
    pub comment: Option<String>,
}

pub struct ColumnDescription {
    pub name: String,
    /// A constant of `java.sql.Types`.
    pub jdbc_type: i32,
    pub type_name: String,
    pub charset: Option<String>,
    pub length: Option<u32>,
    pub scale: Option<u32>,
    pub is_optional: bool,
    pub is_generated: bool,
    pub comment: Option<String>,
    pub default: Option<String>,
    /// The labels of an enum or a set, each in quotes.
    pub labels: Vec<String>,
}

fn changes_schema() -> Schema {
    let text = || Schema::new(Type::String);
    let number = || Schema::new(Type::Int32);
    let texts = || optional(Type::Array(text().into()));
    let list =
        |name: &str, schema| Schema::new(Type::Array(logical(&format!("connector.schema.{name}"), schema).into()));
    let column = Schema::structure([
        ("name", text()),
        ("jdbcType", number()),
        ("nativeType", number().optional()),
        ("typeName", text()),
        ("typeExpression", text().optional()),
        ("charsetName", text().optional()),
        ("length", number().optional()),
        ("scale", number().optional()),
        ("position", number()),
        ("optional", optional(Type::Boolean)),
        ("autoIncremented", optional(Type::Boolean)),
        ("generated", optional(Type::Boolean)),
        ("comment", text().optional()),
        ("defaultValueExpression", text().optional()),
        ("enumValues", texts()),
    ]);
    let table = Schema::structure([
        ("defaultCharsetName", text().optional()),
        ("primaryKeyColumnNames", texts()),
        ("columns", list("Column", column)),
        ("comment", text().optional()),
    ]);
    list(
        "Change",
        Schema::structure([
            ("type", text()),
            ("id", text()),
            ("table", logical("connector.schema.Table", table.optional())),
        ]),
    )
}

impl TableDescription {
    fn into_value(self, includes_comments: bool) -> Value {
        let texts = |texts: Vec<String>| Value::Array(texts.into_iter().map(Into::into).collect());
        let comment = |comment: Option<String>| comment.filter(|_| includes_comments).into();
        let number = |number: Option<u32>| number.map(|number| number.min(i32::MAX as u32) as i32).into();
        let column = |(column, position): (ColumnDescription, i32)| {
            Value::Struct(vec![
                column.name.into(),
                column.jdbc_type.into(),
                Value::Null,
                column.type_name.clone().into(),
                column.type_name.into(),
                column.charset.into(),
                number(column.length),
                number(column.scale),
                position.into(),
                column.is_optional.into(),
                column.is_generated.into(),
                column.is_generated.into(),
                comment(column.comment),
                column.default.into(),
                if column.labels.is_empty() { Value::Null } else { texts(column.labels) },
            ])
        };
        let columns = Value::Array(self.columns.into_iter().zip(1..).map(column).collect());
        Value::Struct(vec![self.charset.into(), texts(self.key), columns, comment(self.comment)])
    }
}

impl SchemaChanges {
    pub fn new(events: &Events) -> Self {
        let named = |name: &str, schema| {
            logical(&format!("connector.{}.SchemaChange{name}", events.rules.connector), schema).into()
        };
        let changes: SchemaRef = changes_schema().into();
        let mut fields =
            vec![Field::new("source", events.source.schema.clone()), Field::new("ts_ms", Schema::new(Type::Int64))];
        fields.extend(["databaseName", "schemaName", "ddl"].map(|name| Field::new(name, optional(Type::String))));
        fields.push(Field::new("tableChanges", changes.clone()));
        let key = Schema::structure([("databaseName", Schema::new(Type::String))]);
        Self { key: named("Key", key), value: named("Value", Schema::new(Type::Struct(fields))), changes }
    }

    pub fn send(
        &self,
        events: &Events,
        out: &mut SourceBatch,
        source: &[u8],
        database: &str,
        ddl: &str,
        change: Option<TableChange>,
    ) -> Result<()> {
        let mut value = Vec::new();
        put_struct(&mut value, self.value.fields().len());
        value.extend_from_slice(source);
        for item in [Item::Int64(runtime::now_ms()), Item::String(database), Item::Null, Item::String(ddl)] {
            put(&mut value, item);
        }
        let described = |table: Option<TableDescription>| {
            table.map(|table| table.into_value(events.rules.includes_comments)).into()
        };
        let changes =
            change.map(|TableChange { verb, id, table }| Value::Struct(vec![verb.into(), id.into(), described(table)]));
        Value::Array(Vec::from_iter(changes)).pack(Some(&self.changes), &mut value)?;
        let key = Value::Struct(vec![database.into()]);
        let value = Datum::msgpack(&value).with_schema(&self.value);
        let record = out.push(&events.rules.prefix, (&self.key, &key), value)?;
        events.add_context(record.partition(0))
    }
}
