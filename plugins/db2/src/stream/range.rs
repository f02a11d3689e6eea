//! Merges the change tables' rows for one range of commits, in the order of the log.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ferrule_lib_capture_odbc::{TakenKeys, describe_tables};
use ferrule_lib_capture_relational::{Change, Row};
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use jiff::civil::DateTime;

use super::change_reader::{ChangeReader, ChangeRow, Image};
use crate::capture::Capture;
use crate::catalogue::Register;
use crate::dialect::Db2;
use crate::error::{StepError, StepResult};
use crate::offset::{LogPosition, Lsn, Offset};
use crate::state::LastChanges;

/// The limit on the pages of all tables together.
const MAX_BUFFERED_BYTES: usize = 16 << 20;
/// The taken keys are cleared at each commit, so they need not tell transactions apart.
const ANY_TRANSACTION: i64 = 0;

pub struct CommitRange {
    pub end: Lsn,
    end_time: Option<DateTime>,
    readers: Vec<ChangeReader>,
    /// The position of each reader's next row, with the reader's index.
    next_rows: BinaryHeap<Reverse<(LogPosition, usize)>>,
    taken_keys: TakenKeys,
    /// The buffers for an event's old row, its new row, and another row that has taken its key.
    rows: [Row; 3],
    source: Vec<u8>,
}

impl CommitRange {
    /// The range runs from the offset to the end of the `earlier` reading of the register.
    pub fn open(capture: &Capture, session: &mut Session, earlier: &Register) -> StepResult<Self> {
        let after = capture.planned_offset().position;
        let mut changed = Register::read(&capture.replication, session)?.tables;
        changed.retain(|name, registration| {
            let last = registration.last_commit;
            capture.followed.contains_key(name) && (last.is_none() || LogPosition::after(last) > after)
        });
        let mut definitions =
            Vec::from_iter(changed.keys().map(|name| capture.followed[name].decoder.definition.clone()));
        let change_tables = changed.values_mut().map(|registration| &mut registration.change_table);
        describe_tables(&Db2, session, definitions.iter_mut().chain(change_tables).collect())?;
        let mut readers = Vec::new();
        for ((name, registration), definition) in changed.into_iter().zip(definitions) {
            let decoder = capture.followed[&name].decoder.clone();
            if definition != decoder.definition {
                return Err(StepError::CatalogueChanged);
            }
            readers.push(ChangeReader::new(decoder, registration, after)?);
        }
        Ok(Self {
            end: earlier.end,
            end_time: earlier.end_time,
            readers,
            next_rows: BinaryHeap::new(),
            taken_keys: TakenKeys::default(),
            rows: Default::default(),
            source: Vec::new(),
        })
    }

    pub fn needs_rows(&self) -> bool {
        self.readers.iter().any(ChangeReader::needs_rows)
    }

    pub fn fetch_rows(&mut self, capture: &Capture, session: &mut Session) -> StepResult<()> {
        let offset = capture.planned_offset();
        let max_bytes = MAX_BUFFERED_BYTES / self.readers.len().max(4);
        for reader in &mut self.readers {
            reader.fetch_rows(session, self.end, max_bytes)?;
            let name = reader.decoder.name();
            let last_commit = reader.registration.last_commit;
            let start = offset.position.commit.max(reader.registration.start).max(capture.followed[name].start);
            if last_commit > start && last_commit <= self.end && !reader.has_had_rows {
                let cause = format!("the register has changes up to {last_commit}, but the change table has none");
                return Err(StepError::changes_lost(name, &offset, &cause));
            }
        }
        let readers = self.readers.iter().enumerate();
        self.next_rows =
            readers.filter_map(|(at, reader)| Some(Reverse((reader.rows.front()?.position, at)))).collect();
        Ok(())
    }

    /// Sends changes until the batch is full or a table needs its next page. Returns true at the range's end.
    pub fn send(&mut self, capture: &mut Capture, session: &mut Session, out: &mut SourceBatch) -> Result<bool> {
        capture.events.read_clock();
        let mut offset = capture.planned_offset();
        while let Some(&Reverse((position, at))) = self.next_rows.peek() {
            // An offset cannot tell apart two tables' rows at one position, so no batch may end between them.
            if self.readers[at].needs_rows() || (out.is_full() && position != offset.position) {
                return Ok(false);
            }
            self.next_rows.pop();
            let first = self.readers[at].rows.pop_front().expect("the reader has a next row");
            let second = self.take_second_half(at, &first);
            let position = second.as_ref().map_or(position, |second| second.position);
            if position.commit != offset.position.commit {
                self.taken_keys.clear();
            }
            self.send_change(capture, session, at, &first, second.as_ref(), out)?;
            offset = Offset { position, serial: if second.is_some() { 2 } else { 1 }, ..offset };
            capture.offset = Some(offset);
            let reader = &mut self.readers[at];
            reader.last_sent = second.or(Some(first));
            if reader.needs_rows() {
                return Ok(false);
            }
            if let Some(next) = reader.rows.front() {
                self.next_rows.push(Reverse((next.position, at)));
            }
        }
        if offset.position.commit < self.end {
            offset = Offset { position: LogPosition::after(self.end), serial: 1, ..offset };
        }
        capture.offset = Some(Offset { time: self.end_time, ..offset });
        Ok(true)
    }

    /// Takes the reader's next row if it and `first` are one update, which Capture has written as a delete and an insert.
    /// All that shows this is that they have the same key, and that no other change lies between them.
    fn take_second_half(&mut self, reader: usize, first: &ChangeRow) -> Option<ChangeRow> {
        let reader = &mut self.readers[reader];
        let second = reader.rows.front()?;
        let is_update = (first.operation(), second.operation()) == ("D", "I")
            && reader.registration.splits_updates
            && second.position.commit == first.position.commit
            && self.next_rows.peek().is_none_or(|Reverse((elsewhere, _))| *elsewhere > second.position)
            && reader.have_same_key(first, second);
        if is_update { reader.rows.pop_front() } else { None }
    }

    fn send_change(
        &mut self,
        capture: &mut Capture,
        session: &mut Session,
        reader: usize,
        first: &ChangeRow,
        second: Option<&ChangeRow>,
        out: &mut SourceBatch,
    ) -> Result<()> {
        let reader = &self.readers[reader];
        let table = &reader.decoder.table;
        let [old, new, other] = &mut self.rows;
        let change = decode_change(capture, session, reader, first, second, [old, new])?;

        // Capture writes a change of the key as a delete and an insert.
        let follows_delete = || {
            let previous = reader.last_sent.as_ref();
            previous.is_some_and(|row| row.operation() == "D" && row.position.commit == first.position.commit)
        };
        let (leaving, taking) = match change {
            Change::Delete(row) => (Some(row), None),
            Change::Create(row) if follows_delete() => (None, Some(row)),
            Change::Update { before, after } if !before.has_key_of(after) => (Some(before), Some(after)),
            _ => (None, None),
        };
        // If another row now has the key that this one leaves, it is sent again after the delete.
        let mut resends_other = false;
        if capture.settings.rules.is_strict
            && leaving.is_some_and(|row| self.taken_keys.may_be_taken(ANY_TRANSACTION, table, row))
        {
            let image = if first.operation() == "U" { Image::Before } else { Image::Main };
            if let Some(values) = reader.current_row(session, first, image)? {
                reader.decoder.decode(&values, other)?;
                resends_other = true;
            }
        }
        if let Some(row) = taking {
            self.taken_keys.add(ANY_TRANSACTION, table, row);
        }

        let LogPosition { commit, intent } = second.unwrap_or(first).position;
        reader.decoder.begin_source(&capture.events, &mut self.source, runtime::now_ms() * 1000, None);
        put(&mut self.source, Item::String(&intent.to_string()));
        put(&mut self.source, Item::String(&commit.to_string()));
        capture.events.send(out, table, change, &[&self.source])?;
        if resends_other {
            capture.events.send(out, table, Change::Create(other), &[&self.source])?;
        }
        Ok(())
    }

    pub fn note_last_changes(&self, last_changes: &mut LastChanges) {
        for reader in &self.readers {
            if let Some(fingerprint) = reader.last_sent_fingerprint() {
                last_changes.set(reader.decoder.name(), Some(fingerprint));
            }
        }
    }
}

/// Makes a change of one row of a change table, or of the two halves of an update.
fn decode_change<'a>(
    capture: &Capture,
    session: &mut Session,
    reader: &ChangeReader,
    first: &ChangeRow,
    second: Option<&ChangeRow>,
    [old, new]: [&'a mut Row; 2],
) -> Result<Change<'a>> {
    let last = second.unwrap_or(first);
    // The table's LOB values may be newer than this change, but then another change follows it.
    let needs_large_values = capture.settings.rules.is_strict && reader.has_large_columns && last.operation() != "D";
    let current = if needs_large_values { reader.current_row(session, last, Image::Main)? } else { None };
    reader.decode(last, Image::Main, current.as_ref(), &capture.placeholder, new)?;
    let old_image = match first.operation() {
        _ if second.is_some() => Image::Main,
        "U" if reader.has_old_values() => Image::Before,
        "U" => return Ok(Change::UpdateTo(new)),
        "I" => return Ok(Change::Create(new)),
        "D" => return Ok(Change::Delete(new)),
        other => {
            let table = reader.registration.change_table.name();
            let LogPosition { commit, intent } = first.position;
            return Err(Error::fatal(format!(
                "{table} has the unknown operation '{other:.8}' at commit {commit}, intent {intent}. Correct or delete that row, and restart the task"
            )));
        }
    };
    reader.decode(first, old_image, None, &capture.placeholder, old)?;
    Ok(Change::Update { before: old, after: new })
}
