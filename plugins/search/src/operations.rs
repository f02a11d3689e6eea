//! Turns a record into its lines of a bulk request.

use std::ops::Range;

use ferrule_lib_common::values::{Members, item, plain_text};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::json::hash_spread;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::model::text::write_integer;
use ferrule_sdk::prelude::*;

use crate::document::{self, write_text};
use crate::settings::{Id, ON_NULL, Rules, Target};

/// A server refuses the whole request for a longer one.
const MAX_ID_BYTES: usize = 512;
const TIMESTAMP: &str = "@timestamp";

pub struct Operation<'a> {
    pub record: SinkRecord<'a>,
    /// Where its lines lie in the batch's buffer.
    pub lines: Range<usize>,
    /// Operations on one document have the same hash, and must keep their order.
    pub hash: u32,
    pub has_id: bool,
    /// A conflict may then be with another record, and not with an earlier attempt of this one.
    pub creates_by_key: bool,
}

fn key_text(key: Datum<'_>) -> Result<String> {
    match item(key)? {
        Item::String(_) | Item::Int8(_) | Item::Int16(_) | Item::Int32(_) | Item::Int64(_) => Ok(plain_text(key)?),
        other => Err(Error::bad_record(format!(
            "a key that is {} cannot be an id. Take a field of it with ExtractField$Key, or set key.ignore=true",
            other.type_name()
        ))),
    }
}

fn place(record: SinkRecord<'_>, repeat: u32) -> String {
    let mut id = String::with_capacity(record.original_topic().len() + 24);
    id.push_str(record.original_topic());
    let numbers = [record.original_partition().into(), record.offset(), repeat.into()];
    for number in &numbers[..if repeat == 0 { 2 } else { 3 }] {
        id.push('+');
        id.push_str(itoa::Buffer::new().format(*number));
    }
    id
}

fn version(rules: &Rules, record: SinkRecord<'_>) -> Result<i64> {
    let Some(name) = &rules.version_header else { return Ok(record.offset()) };
    let header = record.headers().filter(|(known, _)| *known == name.as_bytes()).last();
    let version = header.and_then(|(_, value)| plain_text(value).ok()?.parse().ok()).filter(|version| *version >= 0);
    version.ok_or_else(|| Error::bad_record(format!("the header {name} holds no version, which is a whole number")))
}

/// Appends the lines. Returns `None` for a record that is to be ignored. `repeat` counts the earlier outputs of one record.
pub fn write<'a>(
    rules: &Rules,
    target: &Target,
    record: SinkRecord<'a>,
    repeat: u32,
    out: &mut Vec<u8>,
) -> Result<Option<Operation<'a>>> {
    let is_delete = record.value().is_null();
    match rules.on_null.as_str() {
        _ if !is_delete => document::check_is_object(record.value())?,
        "ignore" => return Ok(None),
        "delete" if record.key().is_null() => return Ok(None),
        "delete" => {}
        _ => return Err(Error::bad_record(format!("the record has no value. Set {ON_NULL} to delete or ignore"))),
    }
    let id = match target.id {
        Id::Nothing if !is_delete && !rules.is_upsert => None,
        Id::Place if !is_delete => Some(place(record, repeat)),
        _ => Some(key_text(record.key())?),
    };
    if id.as_ref().is_some_and(|id| id.is_empty() || id.len() > MAX_ID_BYTES) {
        return Err(Error::bad_record(format!("an id must have from 1 to {MAX_ID_BYTES} bytes")));
    }
    let start = out.len();
    let is_update = rules.is_upsert && !is_delete;
    let action = match (is_delete, is_update, rules.is_data_stream) {
        (true, ..) => r#"{"delete":{"_index":"#,
        (_, true, _) => r#"{"update":{"retry_on_conflict":5,"_index":"#,
        (.., true) => r#"{"create":{"_index":"#,
        _ => r#"{"index":{"_index":"#,
    };
    out.extend_from_slice(action.as_bytes());
    write_text(&target.index, out)?;
    if let Some(id) = &id {
        out.extend_from_slice(br#","_id":"#);
        write_text(id, out)?;
    }
    if target.id == Id::Key && !rules.is_upsert && !rules.is_data_stream {
        out.extend_from_slice(br#","version_type":"external","version":"#);
        write_integer(version(rules, record)?, out);
    }
    out.extend_from_slice(b"}}\n");
    if is_update {
        out.extend_from_slice(br#"{"doc_as_upsert":true,"doc":"#);
        document::write(rules, record.value(), out)?;
        out.extend_from_slice(b"}\n");
    } else if !is_delete {
        document::write(rules, record.value(), out)?;
        if rules.is_data_stream {
            add_timestamp(rules, record, out)?;
        }
        out.push(b'\n');
    }
    let hash = id.as_deref().map_or(record.offset() as u32, hash_spread);
    Ok(Some(Operation {
        record,
        lines: start..out.len(),
        hash,
        has_id: id.is_some(),
        creates_by_key: rules.is_data_stream && target.id == Id::Key,
    }))
}

/// `out` ends with the document.
fn add_timestamp(rules: &Rules, record: SinkRecord<'_>, out: &mut Vec<u8>) -> Result<()> {
    let members = Members::of(record.value())?;
    if members.has(TIMESTAMP) {
        return Ok(());
    }
    out.pop();
    out.extend((!members.0.is_empty()).then_some(b','));
    write_text(TIMESTAMP, out)?;
    out.push(b':');
    match rules.time_fields.iter().map(|name| members.get(name)).find(|time| !time.is_null()) {
        Some(time) => document::write(rules, time, out)?,
        None => write_integer(
            record.timestamp().ok_or_else(|| Error::bad_record("the record has no time for @timestamp"))?,
            out,
        ),
    }
    out.push(b'}');
    Ok(())
}
