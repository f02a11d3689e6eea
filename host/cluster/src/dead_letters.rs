//! The causes of dead letters and which of them are handled, in Ferrule's topic.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrule_config::Result;
use ferrule_store::{DeadLetterPartition, HandledLetters, NOTED_OFFSETS, Note};

use crate::log::{ClusterLog, with_request_timeout};
use crate::record::LogRecord;
use crate::state::Section;
use crate::state::ferrule_topic::FerruleKey;

fn handled_record(
    log: &ClusterLog,
    DeadLetterPartition { connector, topic, partition }: DeadLetterPartition,
    handled: HandledLetters,
) -> LogRecord {
    FerruleKey::Replayed { connector, topic, partition }.record(&log.config, &handled)
}

/// Returns how many old notes were dropped to make room.
pub async fn add_notes(
    log: &ClusterLog,
    dlq: DeadLetterPartition,
    first_offset: i64,
    notes: Vec<Note>,
) -> Result<usize> {
    let key = |offset| {
        let DeadLetterPartition { connector, topic, partition } = dlq.clone();
        FerruleKey::DeadLetterNote { connector, topic, partition, offset }
    };
    let mut records = Vec::new();
    let mut dropped = 0;
    if let Some(index) = log.state.lock().dead_letters.get(&dlq) {
        let too_old = index.notes.range(..first_offset - NOTED_OFFSETS);
        records.extend(too_old.map(|(offset, _)| key(*offset).tombstone(&log.config)));
        dropped = records.len();
        if index.handled.reaches(first_offset) {
            records.push(handled_record(log, dlq.clone(), HandledLetters::default()));
        }
    }
    records.extend(notes.iter().map(|note| key(note.offset).record(&log.config, note)));
    log.write(&records).await?;
    Ok(dropped)
}

pub async fn notes(log: &ClusterLog, dlq: &DeadLetterPartition, offsets: Range<i64>) -> Result<BTreeMap<i64, Note>> {
    with_request_timeout(log.catch_up(&[Section::TaskData])).await?;
    let state = log.state.lock();
    let Some(index) = state.dead_letters.get(dlq) else { return Ok(BTreeMap::new()) };
    Ok(index.notes.range(offsets).map(|(offset, note)| (*offset, note.clone())).collect())
}

pub async fn handled_letters(log: &ClusterLog, dlq: &DeadLetterPartition) -> Result<HandledLetters> {
    with_request_timeout(log.catch_up(&[Section::TaskData])).await?;
    Ok(log.state.lock().dead_letters.get(dlq).map(|index| index.handled.clone()).unwrap_or_default())
}

pub async fn set_handled_letters(log: &ClusterLog, dlq: DeadLetterPartition, handled: HandledLetters) -> Result<()> {
    with_request_timeout(log.write(&[handled_record(log, dlq, handled)])).await
}
