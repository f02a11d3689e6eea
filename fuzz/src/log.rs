//! The embedded log: damage to what it wrote, and frames whose checksums are right but whose content is anything.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ferrule_model::plugin::TopicPartition;
use ferrule_model::{Batch, Datum};

use crate::api::Fetched;
use crate::converters::messages;
use crate::embedded::files::frame::{self, Header};
use crate::embedded::files::log::{Log, segment_path};
use crate::embedded::files::{Cursor, Partition};

pub fn run(input: &[u8]) {
    let (choice, parts) = crate::split(input);
    let folder = crate::empty_folder().join("0");
    if choice & 1 == 0 { damaged(choice, &parts, &folder) } else { forged(choice, &parts, &folder) }
}

/// Reads as a consumer does, until the end or an error, and says whether there was none.
fn read(log: Log, choice: u8) -> (Fetched, bool) {
    let name = TopicPartition { topic: "t".into(), partition: 0 };
    let partition = Arc::new(Partition::new(name, log, Arc::default()));
    let bounds = partition.bounds();
    let first = bounds.start.saturating_add((choice >> 6).into()).min(bounds.end);
    let mut cursor = Cursor::new(partition, first);
    let mut all = Fetched::default();
    let mut is_sound = true;
    while is_sound && cursor.next_offset < bounds.end {
        let before = all.offsets.len();
        is_sound = cursor.read(&mut all, |fetched| fetched.is_full(before + 2)).is_ok();
        assert!(!is_sound || all.offsets.len() > before, "a consumer would spin at {}", cursor.next_offset);
    }
    assert!(all.offsets.iter().copied().eq((first..bounds.end).take(all.offsets.len())), "{:?}", all.offsets);
    (all, is_sound)
}

/// The parts are the damage, and then values. No record may be read that was not written at that offset.
fn damaged(choice: u8, parts: &[&[u8]], folder: &Path) {
    let segment_bytes = if choice & 2 == 0 { 1 << 20 } else { 100 };
    Log::create(folder).unwrap();
    let log = Log::open(folder.into(), segment_bytes).unwrap();
    let values = &parts[1..];
    for values in values.chunks(1 + usize::from(choice >> 2 & 3)) {
        let batch: Batch = messages(values);
        let mut body = Vec::new();
        batch.iter().for_each(|record| frame::encode(record, 7, &mut body));
        log.append(&body, values.len() as u32).unwrap();
    }
    let segments = log.extent.lock().segments.clone();
    let path = segment_path(folder, segments[usize::from(choice >> 4 & 3) % segments.len()].first_offset);
    let whole = fs::read(&path).unwrap();
    let mut bytes = whole.clone();
    crate::damage(&mut bytes, parts[0]);
    fs::write(&path, &bytes).unwrap();

    let Ok(log) = Log::open(folder.into(), segment_bytes) else { return assert_ne!(bytes, whole) };
    let end = log.extent.lock().end;
    let (all, is_sound) = read(log, choice);
    assert!(bytes != whole || (is_sound && end == values.len() as i64));
    for (record, offset) in all.batch.iter().zip(all.offsets) {
        let plain = |datum: Datum<'_>| (!datum.is_null()).then(|| datum.bytes.to_vec());
        let found = (record.timestamp(), plain(record.key()), plain(record.value()), record.headers().len());
        assert_eq!(found, (Some(7), None, Some(values[offset as usize].into()), 0));
    }
}

/// Each part is a frame: how far it skips, its count, whether it starts a segment, and its body.
fn forged(choice: u8, parts: &[&[u8]], folder: &Path) {
    let mut offset = [0, 1000, i64::MAX - 2, -3][usize::from(choice >> 1 & 3)];
    let mut segments = vec![(offset, Vec::new())];
    for ([skip, count, rolls], body) in parts.iter().filter_map(|part| part.split_first_chunk()) {
        if *rolls == 1 {
            segments.push((offset, Vec::new()));
        }
        let header = Header::describe(body, offset.saturating_add((*skip as i8).into()), (*count as i8) as u32);
        segments.last_mut().unwrap().1.extend([&header.to_bytes(), body].concat());
        offset = header.end_offset();
    }
    fs::create_dir(folder).unwrap();
    segments.into_iter().for_each(|(offset, bytes)| fs::write(segment_path(folder, offset), bytes).unwrap());
    if let Ok(log) = Log::open(folder.into(), 1 << 20) {
        read(log, choice);
    }
}
