//! A table's schema in JSON.

use std::collections::BTreeSet;

use base64::prelude::*;
use ferrule_sdk::prelude::*;

use super::metadata::Metadata;
use crate::iceberg::Properties;
use crate::rows::columns::{Column, ColumnType};

/// Format 2 has no initial defaults, so each is a property of the table. The column's id follows this in its name.
const INITIAL_VALUE: &str = "ferrule.initial-value.";

#[derive(Clone, PartialEq)]
pub struct TableSchema {
    pub id: i32,
    pub columns: Vec<Column>,
    pub identifier_ids: Vec<i32>,
}

fn primitive(name: &str) -> Option<ColumnType> {
    use ColumnType::*;
    if let Some((precision, scale)) =
        name.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')?.split_once(','))
    {
        return Some(Decimal { precision: precision.trim().parse().ok()?, scale: scale.trim().parse().ok()? });
    }
    if let Some(len) = name.strip_prefix("fixed[") {
        return len.strip_suffix(']')?.parse().ok().map(Fixed);
    }
    let timestamps = [Timestamp { has_zone: false }, Timestamp { has_zone: true }];
    [Boolean, Int, Long, Float, Double, Date, Time, String, Uuid, Binary]
        .into_iter()
        .chain(timestamps)
        .find(|ty| ty.name() == name)
}

fn id_of(number: &Json) -> Option<i32> {
    number.as_i64()?.try_into().ok()
}

fn parse_type(ty: &Json) -> Option<ColumnType> {
    let part = |name: &str| {
        let is_required = ty[format!("{name}-required")].as_bool().unwrap_or(true);
        Some(Column::new(name, is_required, parse_type(&ty[name])?).with_id(id_of(&ty[format!("{name}-id")])?))
    };
    let field = |field: &Json| {
        let column = Column::new(field["name"].as_str()?, field["required"].as_bool()?, parse_type(&field["type"])?);
        Some(Column { id: id_of(&field["id"])?, doc: field["doc"].as_str().map(Into::into), ..column })
    };
    match ty["type"].as_str() {
        None => primitive(ty.as_str()?),
        Some("list") => Some(ColumnType::List(part("element")?.into())),
        Some("map") => Some(ColumnType::Map([part("key")?, part("value")?].into())),
        Some(_) => ty["fields"].as_array()?.iter().map(field).collect::<Option<_>>().map(ColumnType::Struct),
    }
}

fn fields_json(columns: &[Column]) -> Json {
    let field = |column: &Column| {
        let mut field = json!({ "id": column.id, "name": column.name, "required": column.is_required, "type": type_json(&column.ty) });
        if let Some(doc) = &column.doc {
            field["doc"] = doc.as_str().into();
        }
        field
    };
    columns.iter().map(field).collect()
}

fn type_json(ty: &ColumnType) -> Json {
    let mut json = json!({ "type": ty.name() });
    match ty {
        ColumnType::Struct(fields) => json["fields"] = fields_json(fields),
        ColumnType::List(_) | ColumnType::Map(_) => {
            for part in ty.children() {
                json[format!("{}-id", part.name)] = part.id.into();
                json[&part.name] = type_json(&part.ty);
                if part.name != "key" {
                    json[format!("{}-required", part.name)] = part.is_required.into();
                }
            }
        }
        _ => return ty.name().into(),
    }
    json
}

/// Gives an id to each column that has none, a level at a time as Iceberg does.
pub fn assign_ids(columns: &mut [Column], last_id: &mut i32) {
    for column in columns.iter_mut().filter(|column| column.id == 0) {
        *last_id += 1;
        column.id = *last_id;
    }
    columns.iter_mut().for_each(|column| assign_ids(column.ty.children_mut(), last_id));
}

impl TableSchema {
    /// Returns the current schema, with what the earlier ones and the properties say of its columns.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let current = metadata.schemas.iter().find(|schema| schema["schema-id"] == metadata.current_schema_id);
        let mut schema = Self::parse(current?)?;
        let earlier = metadata.schemas.iter().flat_map(|schema| schema["fields"].as_array().into_iter().flatten());
        let mut names = BTreeSet::from_iter(schema.columns.iter().map(|column| column.name.clone()));
        // A name that several columns have had belongs to the last of them.
        for field in earlier.rev() {
            if let Some(name) = field["name"].as_str().filter(|name| !names.contains(*name)) {
                names.insert(name.into());
                let renamed = schema.columns.iter_mut().find(|column| field["id"] == column.id);
                renamed.into_iter().for_each(|column| column.former_names.push(name.into()));
            }
        }
        for column in &mut schema.columns {
            let stored = metadata.properties.get(&format!("{INITIAL_VALUE}{}", column.id));
            column.initial_value = stored.and_then(|text| BASE64_STANDARD.decode(text).ok()).map(Into::into);
        }
        Some(schema)
    }

    /// Gives the table's properties that belong to this schema.
    pub fn properties(&self) -> Properties {
        let property = |column: &Column| {
            Some((format!("{INITIAL_VALUE}{}", column.id), BASE64_STANDARD.encode(column.initial_value.as_ref()?)))
        };
        self.columns.iter().filter_map(property).collect()
    }

    pub fn parse(schema: &Json) -> Option<Self> {
        let ColumnType::Struct(columns) = parse_type(schema)? else { return None };
        let identifier_ids =
            schema["identifier-field-ids"].as_array().into_iter().flatten().filter_map(id_of).collect();
        Some(Self { id: id_of(&schema["schema-id"]).unwrap_or_default(), columns, identifier_ids })
    }

    pub fn json(&self) -> Json {
        json!({ "type": "struct", "schema-id": self.id, "identifier-field-ids": self.identifier_ids, "fields": fields_json(&self.columns) })
    }
}
