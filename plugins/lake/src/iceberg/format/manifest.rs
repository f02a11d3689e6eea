//! Manifests, which list data files or delete files.

use std::rc::Rc;

use ferrule_lib_common::values::{Members, children, item};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::manifest_list::ManifestFile;
use super::partitions::Spec;
use super::schema::TableSchema;
use super::statistics::{Statistics, optional_field, put_optional};
use crate::avro_file::{AvroWriter, Codec, put_bytes, put_long, read_records};
use crate::io::spool::Spool;
use crate::rows::columns::{Column, ColumnType, decimal_bytes};
use crate::rows::{self, put, put_array, put_decimal, unscaled};

pub const PARQUET: &str = "PARQUET";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

pub struct ContentFile {
    pub content: Content,
    pub path: Rc<str>,
    pub format: Box<str>,
    pub spec_id: i32,
    pub partition: Rc<[u8]>,
    pub rows: u64,
    pub size: u64,
    /// These stay encoded, since the sink only carries them over.
    pub statistics: Box<[u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Existing,
    Added,
    Deleted,
}

#[derive(Clone)]
pub struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    pub sequence_number: i64,
    pub file_sequence_number: i64,
    pub file: Rc<ContentFile>,
}

fn partition_field(column: &Column) -> Json {
    let logical = |ty: &str, name: &str| json!({ "type": ty, "logicalType": name });
    let fixed = |size: usize| json!({ "type": "fixed", "name": format!("fixed_{}", column.id), "size": size });
    let with = |mut ty: Json, more: Json| {
        more.as_object().into_iter().flatten().for_each(|(name, value)| ty[name] = value.clone());
        ty
    };
    let ty = match column.ty {
        ColumnType::Date => logical("int", "date"),
        ColumnType::Time => logical("long", "time-micros"),
        ColumnType::Timestamp { has_zone } => {
            with(logical("long", "timestamp-micros"), json!({ "adjust-to-utc": has_zone }))
        }
        ColumnType::Decimal { precision, scale } => with(
            fixed(decimal_bytes(precision)),
            json!({ "logicalType": "decimal", "precision": precision, "scale": scale }),
        ),
        ColumnType::Uuid => with(fixed(16), json!({ "logicalType": "uuid" })),
        ColumnType::Fixed(len) => fixed(len),
        ColumnType::Binary => "bytes".into(),
        _ => column.ty.name().into(),
    };
    optional_field(&ferrule_avro::scrubbed(&column.name), column.id, ty)
}

pub fn required_field(name: &str, id: i32, ty: impl Into<Json>) -> Json {
    json!({ "name": name, "type": ty.into(), "field-id": id })
}

fn avro_schema(spec: &Spec) -> String {
    let record = |name: &str, fields: Vec<Json>| json!({ "type": "record", "name": name, "fields": fields });
    let mut file = vec![
        required_field("content", 134, "int"),
        required_field("file_path", 100, "string"),
        required_field("file_format", 101, "string"),
        required_field("partition", 102, record("r102", spec.columns.iter().map(partition_field).collect())),
        required_field("record_count", 103, "long"),
        required_field("file_size_in_bytes", 104, "long"),
    ];
    file.extend(Statistics::avro_fields());
    let entry = vec![
        required_field("status", 0, "int"),
        optional_field("snapshot_id", 1, "long".into()),
        optional_field("sequence_number", 3, "long".into()),
        optional_field("file_sequence_number", 4, "long".into()),
        required_field("data_file", 2, record("r2", file)),
    ];
    record("manifest_entry", entry).to_string()
}

fn put_partition_value(out: &mut Vec<u8>, ty: &ColumnType, value: Item<'_>) {
    match (value, ty) {
        (Item::Boolean(flag), _) => out.push(flag.into()),
        (Item::Float32(number), ColumnType::Float) => out.extend(number.to_le_bytes()),
        (Item::Float32(number), _) => out.extend(f64::from(number).to_le_bytes()),
        (Item::Float64(number), _) => out.extend(number.to_le_bytes()),
        (Item::Bytes(bytes), ColumnType::Decimal { precision, .. }) => {
            out.extend_from_slice(&unscaled(bytes).to_be_bytes()[16 - decimal_bytes(*precision)..]);
        }
        (Item::Bytes(bytes), ColumnType::Uuid | ColumnType::Fixed(_)) => out.extend_from_slice(bytes),
        (Item::Bytes(bytes), _) => put_bytes(out, bytes),
        (other, _) => put_long(out, other.integer().unwrap_or_default()),
    }
}

/// All entries must have the spec, and be of data files or of delete files.
pub fn write(entries: &[Entry], schema: &TableSchema, spec: &Spec) -> Result<Spool> {
    let metadata = [
        ("schema", schema.json().to_string()),
        ("schema-id", schema.id.to_string()),
        ("partition-spec", json!(spec.json.fields).to_string()),
        ("partition-spec-id", spec.json.spec_id.to_string()),
        ("format-version", "2".into()),
        ("content", if entries[0].file.content == Content::Data { "data" } else { "deletes" }.into()),
    ];
    let mut writer = AvroWriter::new(&avro_schema(spec), Codec::Deflate, &metadata)?;
    let mut out = Vec::new();
    for Entry { status, snapshot_id, sequence_number, file_sequence_number, file } in entries {
        out.clear();
        put_long(&mut out, *status as i64);
        put_optional(&mut out, Some(*snapshot_id), put_long);
        for number in [sequence_number, file_sequence_number] {
            put_optional(&mut out, Some(*number).filter(|_| *status != Status::Added), put_long);
        }
        put_long(&mut out, file.content as i64);
        put_bytes(&mut out, file.path.as_bytes());
        put_bytes(&mut out, file.format.as_bytes());
        for (column, cell) in spec.columns.iter().zip(rows::cells(&file.partition)?) {
            let value = Some(rows::item(cell)?).filter(|value| !matches!(value, Item::Null));
            put_optional(&mut out, value, |out, value| put_partition_value(out, &column.ty, value));
        }
        put_long(&mut out, file.rows as i64);
        put_long(&mut out, file.size as i64);
        out.extend_from_slice(&file.statistics);
        writer.push(&out)?;
    }
    writer.finish()
}

fn read_partition(partition: Datum<'_>) -> Result<Rc<[u8]>> {
    let values = children(partition)?;
    let mut packed = Vec::new();
    put_array(&mut packed, values.len());
    for value in values {
        match item(value)? {
            Item::String(text) => put(&mut packed, Item::Bytes(text.as_bytes())),
            Item::Decimal { unscaled: bytes, .. } => put_decimal(&mut packed, unscaled(bytes)),
            other => put(&mut packed, other.integer().map_or(other, Item::Int64)),
        }
    }
    Ok(packed.into())
}

/// Gives the entries of the files that are still in the table.
pub fn read(bytes: &[u8], manifest: &ManifestFile) -> Result<Vec<Entry>> {
    let damaged = || Error::fatal(format!("{} is not a valid manifest", manifest.path));
    let mut entries = Vec::new();
    read_records(bytes, &manifest.path, |record| {
        let entry = Members::of(record)?;
        if entry.integer("status").ok_or_else(damaged)? == Status::Deleted as i64 {
            return Ok(());
        }
        let file = Members::of(entry.get("data_file"))?;
        let count = |name| file.integer(name).and_then(|count| count.try_into().ok()).ok_or_else(damaged);
        let contents = [Content::Data, Content::PositionDeletes, Content::EqualityDeletes];
        let file = ContentFile {
            content: *contents.get(file.integer("content").unwrap_or_default() as usize).ok_or_else(damaged)?,
            path: file.text("file_path").ok_or_else(damaged)?.into(),
            format: file.text("file_format").ok_or_else(damaged)?.to_ascii_uppercase().into(),
            spec_id: manifest.spec_id,
            partition: read_partition(file.get("partition"))?,
            rows: count("record_count")?,
            size: count("file_size_in_bytes")?,
            statistics: Statistics::read(&file)?.encode(),
        };
        entries.push(Entry {
            status: Status::Existing,
            snapshot_id: entry.integer("snapshot_id").unwrap_or(manifest.added_snapshot_id),
            sequence_number: entry.integer("sequence_number").unwrap_or(manifest.sequence_number),
            file_sequence_number: entry.integer("file_sequence_number").unwrap_or(manifest.sequence_number),
            file: file.into(),
        });
        Ok(())
    })?;
    Ok(entries)
}
