//! Matches the fields of one kind of record to a table, which is created or widened if the config allows it.

use ferrule_plugin_lib::sql::{Client, Dialect, SqlResult, unfit};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;

use crate::column_types::column_type;
use crate::kinds::Kind;
use crate::render::Renderer;
use crate::rows::{Flavour, KeyMode, RowRules, mismatch};
use crate::statements::{Target, Verb};
use crate::tables::{Columns, TableName};
use crate::unavailable::Targets;

const COORDINATES: [&str; 3] = ["__connect_topic", "__connect_partition", "__connect_offset"];

/// Where in a record a column's value is.
#[derive(Clone, Copy)]
pub enum Origin {
    Topic,
    Partition,
    Offset,
    WholeKey,
    Key(usize),
    Value(usize),
    Header(usize),
}

pub struct FieldLayout {
    pub origin: Origin,
    pub kind: Kind,
    /// What a null becomes.
    pub default: Option<String>,
}

pub struct Layout {
    pub targets: Targets,
    /// One for each of the target's columns.
    pub fields: Vec<FieldLayout>,
}

#[derive(Clone)]
struct Field {
    name: String,
    schema: SchemaRef,
    origin: Origin,
    is_key: bool,
}

fn struct_fields(schema: &Schema, origin: fn(usize) -> Origin) -> Vec<Field> {
    let fields = schema.fields().iter().enumerate();
    fields
        .map(|(at, field)| Field {
            name: field.name().into(),
            schema: field.schema().clone(),
            origin: origin(at),
            is_key: false,
        })
        .collect()
}

fn key_fields(rules: &RowRules, record: SinkRecord<'_>, values: &[Field]) -> SqlResult<Vec<Field>> {
    let field = |name: &str, schema: SchemaRef, origin| Field { name: name.into(), schema, origin, is_key: true };
    let no_schema = |part: &str| {
        mismatch(format!("the {part} of a record in {} has no schema. Use a converter that gives one", record.topic()))
    };
    let mut fields = match (rules.key_mode, record.key().schema) {
        (KeyMode::None, _) => return Ok(Vec::new()),
        (KeyMode::Kafka, _) => {
            let named = Some(&rules.key_fields).filter(|names| names.len() == 3 && rules.flavour == Flavour::Confluent);
            let parts =
                [(Type::String, Origin::Topic), (Type::Int32, Origin::Partition), (Type::Int64, Origin::Offset)]
                    .into_iter()
                    .enumerate();
            return Ok(parts
                .map(|(at, (ty, origin))| {
                    field(named.map_or(COORDINATES[at], |names| &names[at]), Schema::new(ty).into(), origin)
                })
                .collect());
        }
        (KeyMode::RecordKey, None) if record.key().is_null() => return Err(unfit("the record has no key")),
        (KeyMode::RecordKey, None) => return Err(no_schema("key")),
        (KeyMode::RecordKey, Some(schema)) if matches!(schema.ty(), Type::Struct(_)) => {
            struct_fields(schema, Origin::Key)
        }
        (KeyMode::RecordKey, Some(schema)) => {
            let name = rules
                .key_fields
                .first()
                .ok_or_else(|| mismatch("a key that is no struct needs its column named among the key's fields"))?;
            return Ok(vec![field(name, schema.clone(), Origin::WholeKey)]);
        }
        (KeyMode::RecordValue, _) => values.into(),
        (KeyMode::RecordHeader, _) => {
            let header = |(at, (name, value)): (_, (_, Datum<'_>))| {
                Some(field(&String::from_utf8_lossy(name), value.schema?.clone(), Origin::Header(at)))
            };
            record.headers().enumerate().filter_map(header).collect()
        }
    };
    fields.retain(|field| rules.key_fields.is_empty() || rules.key_fields.contains(&field.name));
    fields.retain(|field| rules.flavour == Flavour::Confluent || rules.filter.keeps(record.topic(), &field.name));
    fields.iter_mut().for_each(|field| field.is_key = true);
    // A key with a part missing would make one row of several.
    match rules
        .key_fields
        .iter()
        .find(|name| rules.flavour == Flavour::Confluent && fields.iter().all(|field| field.name != **name))
    {
        Some(name) => Err(mismatch(format!("a record in {} lacks the key's field {name}", record.topic()))),
        None if fields.is_empty() => {
            Err(mismatch(format!("a record in {} has none of the key's fields", record.topic())))
        }
        None => Ok(fields),
    }
}

impl Field {
    fn column(&self, rules: &RowRules, dialect: Dialect) -> String {
        let name = self
            .schema
            .parameter("__debezium.source.column.name")
            .filter(|_| rules.flavour == Flavour::Debezium)
            .unwrap_or(&self.name);
        if rules.keeps_case || (rules.flavour, dialect) == (Flavour::Confluent, Dialect::MySql) {
            name.into()
        } else {
            name.to_lowercase()
        }
    }

    fn default(&self, renderer: &Renderer, column: &str) -> SqlResult<Option<String>> {
        let mut packed = Vec::new();
        self.schema.default_value().pack(Some(&self.schema), &mut packed).map_err(mismatch)?;
        // A default that the database cannot hold is no default.
        Ok(renderer
            .cell(Kind::of(&self.schema, renderer.flavour), Datum::msgpack(&packed).with_schema(&self.schema), column)
            .unwrap_or_default())
    }

    fn definition(&self, rules: &RowRules, renderer: &Renderer) -> SqlResult<String> {
        let dialect = renderer.dialect;
        let unknown = || {
            mismatch(format!(
                "there is no column type for the field {}. Flatten it or leave it out, or add a JSON column for it",
                self.name
            ))
        };
        let ty = column_type(dialect, rules, &self.schema, self.is_key).ok_or_else(unknown)?;
        // A serial has its own, MySQL allows none for large values, and Debezium gives none to bits and short binaries.
        let has_none: &[_] =
            dialect.pick(&["serial", "bit"], &["text", "blob", "json", "geometry", "point", "varbinary"]);
        let base = ty.split('(').next().unwrap_or_default().replace("timestamptz", "timestamp with time zone");
        // Debezium gives the start of 1970 for "now", which MySQL's TIMESTAMP cannot hold.
        let is_usable = |cell: &String| {
            !has_none.iter().any(|end| base.ends_with(end))
                && (dialect, base.as_str(), cell.as_str()) != (Dialect::MySql, "timestamp", "'1970-01-01 00:00:00'")
        };
        let is_numeric =
            ["smallint", "integer", "bigint", "real", "double precision", "decimal"].contains(&base.as_str());
        let is_number =
            |cell: &str| is_numeric && cell.bytes().all(|byte| byte.is_ascii_digit() || b"-.E".contains(&byte));
        let default = self.default(renderer, &base)?.filter(is_usable).map(|cell| {
            format!(
                " DEFAULT {}",
                if dialect == Dialect::MySql || is_number(&cell) { cell } else { dialect.text(&cell) }
            )
        });
        let null = if self.schema.is_optional() && !self.is_key { "NULL" } else { "NOT NULL" };
        Ok(format!("{} {ty}{} {null}", dialect.name(&self.column(rules, dialect)), default.unwrap_or_default()))
    }
}

fn fitted_table(
    client: &mut dyn Client,
    rules: &RowRules,
    renderer: &Renderer,
    table: &TableName,
    fields: &[Field],
) -> SqlResult<Columns> {
    let column = |field: &Field| field.column(rules, renderer.dialect);
    let allow = |confluent| if rules.flavour == Flavour::Debezium { "schema.evolution=basic" } else { confluent };
    let mut columns = match table.columns(client)? {
        Some(columns) => columns,
        None if rules.creates_tables => {
            let mut parts =
                fields.iter().map(|field| field.definition(rules, renderer)).collect::<SqlResult<Vec<_>>>()?;
            let keys: Vec<_> =
                fields.iter().filter(|field| field.is_key).map(|field| renderer.dialect.name(&column(field))).collect();
            parts.extend((!keys.is_empty()).then(|| format!("PRIMARY KEY ({})", keys.join(", "))));
            table.create_if_missing(client, &parts.join(", "))?
        }
        None => {
            return Err(mismatch(format!(
                "the table {table} does not exist. Create it, or set {}",
                allow("auto.create=true")
            )));
        }
    };
    while let Some(field) = fields.iter().find(|field| columns.get(&column(field)).is_none()) {
        let lacks =
            |remedy: &str| mismatch(format!("the table {table} has no column {}. Add it{remedy}", column(field)));
        if !rules.adds_columns {
            return Err(lacks(&format!(", or set {}", allow("auto.evolve=true"))));
        } else if field.is_key || (!field.schema.is_optional() && field.schema.default_value() == Value::Null) {
            return Err(lacks(": the rows that are there have no value for it"));
        }
        let sql = format!("ALTER TABLE {table} ADD COLUMN {}", field.definition(rules, renderer)?);
        columns = table.define(client, &sql, |columns| columns.get(&column(field)).is_some())?;
    }
    Ok(columns)
}

impl Layout {
    /// Without a `row` it is for deletes.
    pub fn new(
        client: &mut dyn Client,
        rules: &RowRules,
        renderer: &Renderer,
        table: &TableName,
        record: SinkRecord<'_>,
        row: Option<Datum<'_>>,
    ) -> SqlResult<Self> {
        let no_struct = || {
            mismatch(format!(
                "a value in {} is not a struct with a schema. Use a converter that gives one",
                record.topic()
            ))
        };
        let schema = row
            .map(|row| row.schema().filter(|schema| matches!(schema.ty(), Type::Struct(_))).ok_or_else(no_struct))
            .transpose()?;
        let mut values = schema.map(|schema| struct_fields(schema, Origin::Value)).unwrap_or_default();
        let mut fields = key_fields(rules, record, &values)?;
        let key_len = fields.len();
        values.retain(|value| {
            rules.filter.keeps(record.topic(), &value.name) && fields.iter().all(|key| key.name != value.name)
        });
        fields.extend(values);
        if fields.is_empty() {
            return Err(mismatch(format!("no field of a record in {} is left to write", record.topic())));
        }
        let (found, dialect) = (fitted_table(client, rules, renderer, table, &fields)?, renderer.dialect);
        let columns: Vec<_> = fields
            .iter()
            .filter_map(|field| found.get(&field.column(rules, dialect)))
            .map(|(name, ty)| (dialect.name(name), ty.clone()))
            .collect();
        let layout = |(field, (_, ty)): (&Field, &(_, String))| {
            let default =
                if field.schema.is_optional() && !rules.fills_defaults { None } else { field.default(renderer, ty)? };
            Ok(FieldLayout { origin: field.origin, kind: Kind::of(&field.schema, rules.flavour), default })
        };
        let fields = fields.iter().zip(&columns).map(layout).collect::<SqlResult<_>>()?;
        let verb = if row.is_some() { rules.verb } else { Verb::Delete };
        Ok(Self {
            targets: Targets::new(Target {
                table: table.to_string(),
                verb,
                columns,
                key_len,
                reduces: rules.reduces,
                kept: Vec::new(),
            }),
            fields,
        })
    }
}
