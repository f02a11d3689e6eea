//! A snapshot's list of manifests.

use std::rc::Rc;

use ferrule_lib_common::values::{Members, children, item};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::manifest::{Content, Entry, Status, required_field};
use super::metadata::Snapshot;
use super::partitions::Spec;
use super::statistics::{bound_bytes, bytes_of, optional_field, put_list, put_optional};
use crate::avro_file::{AvroWriter, Codec, put_bytes, put_long, read_records};
use crate::io::spool::Spool;
use crate::parquet_file::Bound;
use crate::rows::columns::ColumnType;
use crate::rows::{self, unscaled};

const COUNTED: [(&str, Status); 3] =
    [("added", Status::Added), ("existing", Status::Existing), ("deleted", Status::Deleted)];

/// What a manifest's files have in one partition field.
struct FieldSummary {
    contains_null: bool,
    contains_nan: Option<bool>,
    bounds: [Option<Vec<u8>>; 2],
}

pub struct ManifestFile {
    pub path: Rc<str>,
    pub length: i64,
    pub spec_id: i32,
    pub has_deletes: bool,
    pub sequence_number: i64,
    min_sequence_number: i64,
    pub added_snapshot_id: i64,
    /// These are in the order of `COUNTED`.
    file_counts: [i64; 3],
    row_counts: [i64; 3],
    partitions: Vec<FieldSummary>,
    key_metadata: Option<Vec<u8>>,
}

fn summarize(entries: &[Entry], position: usize, ty: &ColumnType) -> Result<FieldSummary> {
    let mut summary = FieldSummary { contains_null: false, contains_nan: Some(false), bounds: [None, None] };
    let mut values = Vec::new();
    for entry in entries {
        match rows::item(rows::cell_at(&entry.file.partition, &[position])?)? {
            Item::Boolean(flag) => values.push(Bound::Integer(flag.into())),
            Item::Int64(number) => values.push(Bound::Integer(number.into())),
            Item::Float32(number) if !number.is_nan() => values.push(Bound::Float(number.into())),
            Item::Float64(number) if !number.is_nan() => values.push(Bound::Float(number)),
            Item::Float32(_) | Item::Float64(_) => summary.contains_nan = Some(true),
            Item::Bytes(bytes) if matches!(ty, ColumnType::Decimal { .. }) => {
                values.push(Bound::Integer(unscaled(bytes)))
            }
            Item::Bytes(bytes) => values.push(Bound::Bytes(bytes.into())),
            _ => summary.contains_null = true,
        }
    }
    values.sort_by(|a, b| a.partial_cmp(b).expect("none is NaN"));
    summary.bounds = [(values.first(), false), (values.last(), true)]
        .map(|(bound, is_upper)| Some(bound_bytes(bound?, ty, is_upper)));
    Ok(summary)
}

impl ManifestFile {
    pub fn new(path: Rc<str>, length: u64, entries: &[Entry], spec: &Spec, snapshot: &Snapshot) -> Result<Self> {
        let with = |status| entries.iter().filter(move |entry| entry.status == status);
        let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
        let partitions =
            spec.columns.iter().enumerate().map(|(position, column)| summarize(entries, position, &column.ty));
        Ok(Self {
            path,
            length: length as i64,
            spec_id: spec.json.spec_id,
            has_deletes: entries[0].file.content != Content::Data,
            sequence_number: snapshot.sequence_number,
            min_sequence_number: live.map(|entry| entry.sequence_number).min().unwrap_or(snapshot.sequence_number),
            added_snapshot_id: snapshot.snapshot_id,
            file_counts: COUNTED.map(|(_, status)| with(status).count() as i64),
            row_counts: COUNTED.map(|(_, status)| with(status).map(|entry| entry.file.rows as i64).sum()),
            partitions: partitions.collect::<Result<_>>()?,
            key_metadata: None,
        })
    }

    pub fn live_files(&self) -> usize {
        (self.file_counts[0] + self.file_counts[1]) as usize
    }
}

fn avro_schema() -> String {
    let summary = [
        required_field("contains_null", 509, "boolean"),
        optional_field("contains_nan", 518, "boolean".into()),
        optional_field("lower_bound", 510, "bytes".into()),
        optional_field("upper_bound", 511, "bytes".into()),
    ];
    let summaries =
        json!({ "type": "array", "items": { "type": "record", "name": "r508", "fields": summary }, "element-id": 508 });
    let mut fields = vec![
        required_field("manifest_path", 500, "string"),
        required_field("manifest_length", 501, "long"),
        required_field("partition_spec_id", 502, "int"),
        required_field("content", 517, "int"),
        required_field("sequence_number", 515, "long"),
        required_field("min_sequence_number", 516, "long"),
        required_field("added_snapshot_id", 503, "long"),
    ];
    fields
        .extend((504..).zip(COUNTED).map(|(id, (name, _))| required_field(&format!("{name}_files_count"), id, "int")));
    fields
        .extend((512..).zip(COUNTED).map(|(id, (name, _))| required_field(&format!("{name}_rows_count"), id, "long")));
    fields.extend([optional_field("partitions", 507, summaries), optional_field("key_metadata", 519, "bytes".into())]);
    json!({ "type": "record", "name": "manifest_file", "fields": fields }).to_string()
}

pub fn write(manifests: &[Rc<ManifestFile>], snapshot: &Snapshot) -> Result<Spool> {
    let metadata = [
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", json!(snapshot.parent_snapshot_id).to_string()),
        ("sequence-number", snapshot.sequence_number.to_string()),
        ("format-version", "2".into()),
    ];
    let mut writer = AvroWriter::new(&avro_schema(), Codec::Deflate, &metadata)?;
    for manifest in manifests {
        let ManifestFile {
            length, spec_id, has_deletes, sequence_number, min_sequence_number, added_snapshot_id, ..
        } = **manifest;
        let numbers =
            [length, spec_id.into(), has_deletes.into(), sequence_number, min_sequence_number, added_snapshot_id];
        let mut out = Vec::new();
        put_bytes(&mut out, manifest.path.as_bytes());
        numbers
            .iter()
            .chain(&manifest.file_counts)
            .chain(&manifest.row_counts)
            .for_each(|number| put_long(&mut out, *number));
        put_list(&mut out, &manifest.partitions, |out, summary| {
            out.push(summary.contains_null.into());
            put_optional(out, summary.contains_nan, |out, flag| out.push(flag.into()));
            summary.bounds.iter().for_each(|bound| put_optional(out, bound.as_deref(), put_bytes));
        });
        put_optional(&mut out, manifest.key_metadata.as_deref(), put_bytes);
        writer.push(&out)?;
    }
    writer.finish()
}

fn read_summary(summary: Datum<'_>) -> Result<FieldSummary> {
    let summary = Members::of(summary)?;
    let flag = |name| if let Ok(Item::Boolean(flag)) = item(summary.get(name)) { Some(flag) } else { None };
    let bounds = ["lower_bound", "upper_bound"].map(|name| bytes_of(summary.get(name)));
    Ok(FieldSummary {
        contains_null: flag("contains_null").unwrap_or(true),
        contains_nan: flag("contains_nan"),
        bounds,
    })
}

pub fn read(bytes: &[u8], path: &str) -> Result<Vec<Rc<ManifestFile>>> {
    let mut manifests = Vec::new();
    read_records(bytes, path, |record| {
        let manifest = Members::of(record)?;
        let lacks = |name: &str| Error::fatal(format!("{path} is not a valid list of manifests: it lacks {name}"));
        let number = |name: &str| manifest.integer(name).ok_or_else(|| lacks(name));
        let mut file_counts = [0; 3];
        let mut row_counts = [0; 3];
        for (at, (name, _)) in COUNTED.iter().enumerate() {
            // Older versions of Java's library have another name for it.
            file_counts[at] =
                number(&format!("{name}_data_files_count")).or_else(|_| number(&format!("{name}_files_count")))?;
            row_counts[at] = number(&format!("{name}_rows_count"))?;
        }
        manifests.push(Rc::new(ManifestFile {
            path: manifest.text("manifest_path").ok_or_else(|| lacks("manifest_path"))?.into(),
            length: number("manifest_length")?,
            spec_id: number("partition_spec_id")? as i32,
            has_deletes: manifest.integer("content") == Some(1),
            sequence_number: manifest.integer("sequence_number").unwrap_or_default(),
            min_sequence_number: manifest.integer("min_sequence_number").unwrap_or_default(),
            added_snapshot_id: number("added_snapshot_id")?,
            file_counts,
            row_counts,
            partitions: children(manifest.get("partitions"))?.into_iter().map(read_summary).collect::<Result<_>>()?,
            key_metadata: bytes_of(manifest.get("key_metadata")),
        }));
        Ok(())
    })?;
    Ok(manifests)
}
