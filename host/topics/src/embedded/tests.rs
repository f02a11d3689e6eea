use std::fs;
use std::sync::Arc;

use ferrule_model::plugin::TopicPartition;
use ferrule_model::{Batch, Datum};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::files::log::segment_path;
use super::files::{Cursor, Log, Partition, frame};
use crate::api::Fetched;

type Bytes = Option<Vec<u8>>;
type Plain = (Bytes, Bytes, Vec<(Vec<u8>, Bytes)>);

fn records() -> impl Strategy<Value = Vec<Plain>> {
    let raw = || prop::collection::vec(any::<u8>(), 0..12);
    let bytes = || prop::option::of(raw());
    prop::collection::vec((bytes(), bytes(), prop::collection::vec((raw(), bytes()), 0..3)), 1..5)
}

fn append(log: &Log, records: &[Plain]) -> u64 {
    let mut batch = Batch::default();
    let mut body = Vec::new();
    for (key, value, headers) in records {
        let key = batch.add_datum(key.as_deref().into());
        let value = batch.add_datum(value.as_deref().into());
        batch.push("t", key, value);
        for (name, value) in headers {
            let value = batch.add_datum(value.as_deref().into());
            batch.push_header(name, value);
        }
    }
    batch.iter().for_each(|record| frame::encode(record, 7, &mut body));
    log.append(&body, records.len() as u32).unwrap()
}

fn read(log: Log, from: i64, step: usize) -> Vec<Plain> {
    let name = TopicPartition { topic: "t".into(), partition: 0 };
    let mut cursor = Cursor::new(Arc::new(Partition::new(name, log, Arc::default())), from);
    let mut all = Fetched::default();
    while cursor.next_offset < cursor.partition.bounds().end {
        let goal = all.batch.len() + step;
        cursor.read(&mut all, |fetched| fetched.batch.len() >= goal).unwrap();
    }
    assert!(all.offsets.iter().copied().eq(from..from + all.batch.len() as i64));
    let plain = |datum: Datum<'_>| (!datum.is_null()).then(|| datum.bytes.to_vec());
    let records = all.batch.iter().map(|record| {
        (plain(record.key()), plain(record.value()), record.headers().map(|(n, v)| (n.to_vec(), plain(v))).collect())
    });
    records.collect()
}

fn new_log(segment_bytes: u64) -> (tempfile::TempDir, impl Fn() -> std::io::Result<Log>) {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("0");
    Log::create(&folder).unwrap();
    (dir, move || Log::open(folder.clone(), segment_bytes))
}

/// Two segments, of which the first should hold the offsets 0 and 1. Returns why that cannot be read.
fn refusal_of_first_segment(change: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let (_dir, open) = new_log(1);
    let log = open().unwrap();
    let record = (None, None, Vec::new());
    append(&log, &[record.clone(), record.clone()]);
    append(&log, &[record]);
    let path = segment_path(log.folder(), 0);
    fs::write(&path, change(&fs::read(&path).unwrap())).unwrap();
    let partition = Partition::new(TopicPartition { topic: "t".into(), partition: 0 }, open().unwrap(), Arc::default());
    Cursor::new(partition.into(), 0).read(&mut Fetched::default(), |_| false).unwrap_err().to_string()
}

#[test]
fn a_frame_must_hold_just_the_offsets_that_it_counts() {
    for (records, count, words) in [(2, 1, "that it counts"), (1, 2, "that it counts"), (3, 3, "byte 0 is damaged")] {
        let refusal = refusal_of_first_segment(|file| {
            let body = &file[frame::HEADER_BYTES..];
            let body = body[..body.len() / 2].repeat(records);
            [frame::Header::describe(&body, 0, count).to_bytes(), body].concat()
        });
        assert!(refusal.contains(words), "{refusal}");
    }
    assert!(refusal_of_first_segment(|file| file[..9].into()).contains("byte 0 is damaged"));
}

#[test]
fn a_segment_of_a_newer_format_is_refused() {
    assert!(refusal_of_first_segment(|file| [b"FRL2", &file[4..]].concat()).ends_with("Run a newer Ferrule"));
    let (dir, open) = new_log(1);
    fs::write(segment_path(&dir.path().join("0"), 0), b"FRL2").unwrap();
    assert!(open().err().unwrap().to_string().ends_with("Run a newer Ferrule"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn records_are_read_back_from_any_offset(
        frames in prop::collection::vec(records(), 1..8), from: prop::sample::Index, step in 1..6usize,
    ) {
        let (_dir, open) = new_log(200);
        let log = open().unwrap();
        frames.iter().for_each(|frame| _ = append(&log, frame));
        let all = frames.concat();
        let from = from.index(all.len());
        prop_assert_eq!(read(open().unwrap(), from as i64, step), &all[from..]);
    }

    #[test]
    fn a_torn_last_frame_is_cut_and_the_log_goes_on(
        first in records(), torn in records(), later in records(), at: prop::sample::Index, zeroed: bool,
    ) {
        let (_dir, open) = new_log(1 << 20);
        let log = open().unwrap();
        let kept = append(&log, &first) as usize;
        let lost = append(&log, &torn) as usize;
        let path = segment_path(log.folder(), 0);
        let mut bytes = fs::read(&path).unwrap();
        let at = kept + at.index(lost);
        if zeroed { bytes[at] = !bytes[at]; bytes.resize(kept + lost + 64, 0) } else { bytes.truncate(at) }
        fs::write(&path, bytes).unwrap();
        append(&open().unwrap(), &later);
        prop_assert_eq!(read(open().unwrap(), 0, 100), [first, later].concat());
    }

    #[test]
    fn damage_before_acknowledged_records_is_refused(first in records(), second in records(), at: prop::sample::Index) {
        let (_dir, open) = new_log(1 << 20);
        let log = open().unwrap();
        let at = at.index(append(&log, &first) as usize);
        append(&log, &second);
        let path = segment_path(log.folder(), 0);
        let mut bytes = fs::read(&path).unwrap();
        bytes[at] ^= 0x80;
        fs::write(&path, &bytes).unwrap();
        prop_assert!(open().err().unwrap().to_string().contains("acknowledged records follow it"));
        prop_assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}
