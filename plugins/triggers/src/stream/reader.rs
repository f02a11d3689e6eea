//! Turns the changes on the queue's pages into events.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use ferrule_lib_capture_odbc::{TakenKeys, Values, first_rows};
use ferrule_lib_capture_relational::{Change, Row};
use ferrule_lib_common::counters;
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::odbc::Form::Integer;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::images::Image;
use super::queue::{Queue, QueuedChange, id_list};
use super::routes::{KeyOverlap, Route, SentBefore};
use crate::capture::Capture;
use crate::dialect::{ROWS_ADDED, ROWS_LOST};
use crate::state::TableState;

/// The limit on the images that are held at once.
const MAX_IMAGE_BYTES: usize = 8 << 20;

pub struct QueueReader {
    pub queue: Queue,
    /// There is one for each generation.
    routes: BTreeMap<i64, Route>,
    /// What is left to send of the current page.
    changes: VecDeque<QueuedChange>,
    /// The images that have been fetched, by their change's id and their side.
    images: HashMap<(i64, i64), Values>,
    /// The generations whose last change was a truncate.
    truncated: BTreeSet<i64>,
    /// A change has shown that some table must be read again. The state says which.
    pub needs_snapshot: bool,
    pub taken_keys: TakenKeys,
    pub lag_ms: u64,
    /// The buffers for an event's old row, its new row, and another row that has taken its key.
    rows: [Row; 3],
    source: Vec<u8>,
}

/// Which images an operation has: 0 is the old row, and 1 the new.
fn sides(op: &str) -> &'static [i64] {
    match op {
        "c" => &[1],
        "u" => &[0, 1],
        "d" => &[0],
        _ => &[],
    }
}

impl QueueReader {
    pub fn new(queue: Queue, routes: BTreeMap<i64, Route>) -> Self {
        Self {
            queue,
            routes,
            changes: VecDeque::new(),
            images: HashMap::new(),
            truncated: BTreeSet::new(),
            needs_snapshot: false,
            taken_keys: TakenKeys::default(),
            lag_ms: 0,
            rows: Default::default(),
            source: Vec::new(),
        }
    }

    pub fn purge(&mut self, capture: &Capture, session: &mut Session) -> Result<()> {
        match &capture.durable {
            Some(durable) => self.queue.purge(&capture.triggers.names, session, durable),
            None => Ok(()),
        }
    }

    /// Sends the page after the offset, or as much of it as the batch holds.
    pub fn send_page(&mut self, capture: &mut Capture, session: &mut Session, out: &mut SourceBatch) -> Result<()> {
        if self.changes.is_empty() {
            let offset = *capture.planned_offset();
            let page = Queue::read_page(&capture.triggers, session, offset.page + 1)?;
            self.lag_ms = page.lag_ms;
            self.changes = page.changes.into_iter().filter(|change| change.id > offset.change).collect();
        }
        capture.events.read_clock();
        while let Some(&QueuedChange { id, generation, .. }) = self.changes.front() {
            if !self.routes.contains_key(&generation) {
                return Err(Error::fatal(format!("change {id} is of a table that is not registered")));
            }
            if out.is_full() {
                return Ok(());
            }
            self.handle_next(capture, session, out)?;
            capture.planned_offset().change = id;
            self.changes.pop_front();
        }
        let offset = capture.planned_offset();
        offset.page += 1;
        offset.change = 0;
        Ok(())
    }

    fn handle_next(&mut self, capture: &mut Capture, session: &mut Session, out: &mut SourceBatch) -> Result<()> {
        let change = &self.changes[0];
        let route = &self.routes[&change.generation];
        let table = &route.generation.table;
        match change.op.as_str() {
            _ if route.sent_before == SentBefore::NothingAndSnapshotFollows => {
                counters::add("changes_in_snapshot", 1, Level::Info, "a change is left to the snapshot that holds it");
            }
            _ if !route.is_captured() => {
                let reason = format!("a change is left out, since the include lists no longer cover {}", table.name());
                counters::add("changes_not_captured", 1, Level::Info, reason);
            }
            // A truncate of a whole table also fires the triggers of its partitions.
            ROWS_LOST if self.truncated.contains(&change.generation) => {}
            // The installer adds these with no transaction, also for a table that is captured anew.
            ROWS_LOST if route.sent_before == SentBefore::Nothing && change.transaction.is_none() => {}
            ROWS_LOST if capture.events.skips("t") => {}
            ROWS_LOST => {
                capture.state.set(&table.name(), TableState::LostRows);
                self.needs_snapshot = true;
            }
            ROWS_ADDED => {
                capture.state.set(&table.name(), TableState::Incomplete);
                self.needs_snapshot = true;
            }
            op => {
                if sides(op).iter().any(|side| !self.images.contains_key(&(change.id, *side))) {
                    self.fetch_images(capture, session)?;
                }
                self.send_next(capture, session, out)?;
            }
        }
        Ok(())
    }

    /// Fetches the next change's images, and as many later ones of its generation as its share of memory holds.
    fn fetch_images(&mut self, capture: &Capture, session: &mut Session) -> Result<()> {
        let generation = self.changes[0].generation;
        let generations = BTreeSet::from_iter(self.changes.iter().map(|change| change.generation));
        let columns = &self.routes[&generation].generation.table.columns;
        let (expressions, forms): (Vec<_>, Vec<_>) =
            capture.triggers.dialect.image_columns(columns, capture.settings.types).into_iter().unzip();
        let ids = id_list(self.changes.iter().filter(|change| change.generation == generation).map(|change| change.id));
        let sql = format!(
            r#"SELECT "id", "side", {} FROM {} WHERE "id" IN ({ids}) ORDER BY "id", "side""#,
            expressions.join(", "),
            capture.triggers.names.images(generation)
        );
        let forms = [&[Integer, Integer], &forms[..]].concat();
        let (rows, _) = first_rows(session, &sql, &[], &forms, MAX_IMAGE_BYTES / generations.len())?;
        for mut row in rows {
            let values = row.split_off(2);
            self.images.insert((row[0].integer().unwrap_or(0), row[1].integer().unwrap_or(0)), values);
        }
        Ok(())
    }

    fn send_next(&mut self, capture: &mut Capture, session: &mut Session, out: &mut SourceBatch) -> Result<()> {
        let QueuedChange { id, generation, op, micros, transaction } = &self.changes[0];
        let route = &self.routes[generation];
        let columns = &route.generation.table.columns;
        let mut images = [None, None];
        for side in sides(op) {
            let Some(values) = self.images.remove(&(*id, *side)) else {
                return Err(Error::fatal(format!(
                    "the row of change {id} is gone from its table of images. To lose nothing, reset the offsets"
                )));
            };
            let values = capture.triggers.dialect.image(columns, values)?;
            images[*side as usize] = Some(Image { columns, values, is_superseded: route.is_superseded });
        }
        let decoder = route.decoder(&images)?;
        for (image, row) in images.iter().zip(&mut self.rows) {
            if let Some(image) = image {
                image.decode(decoder, row)?;
            }
        }
        let [before, after, other] = &mut self.rows;
        let change = change_of(*id, op, before, after)?;
        if matches!(change, Change::Truncate) {
            self.truncated.insert(*generation);
        } else {
            self.truncated.remove(generation);
        }

        let (leaving, taking) = match (change, route.key_overlap) {
            (_, KeyOverlap::Never) => (None, None),
            (Change::Update { before, after }, _) if !before.has_key_of(after) => (Some(before), Some(after)),
            (Change::Delete(row), KeyOverlap::InTransaction) => (Some(row), None),
            (Change::Create(row), KeyOverlap::InTransaction) => (None, Some(row)),
            _ => (None, None),
        };
        // If another row now has the key that this one leaves, it is sent again after the delete.
        let mut other_table = None;
        if let (Some(row), Some(old_image), Some(current)) = (leaving, &images[0], &route.current)
            && self.taken_keys.may_be_taken(transaction.unwrap_or_default(), &decoder.table, row)
            && let Some(values) = current.fetch(session, &old_image.key(current))?
        {
            current.decode(&values, other)?;
            other_table = Some(&current.table);
        }
        if let Some(row) = taking {
            self.taken_keys.add(transaction.unwrap_or_default(), &decoder.table, row);
        }

        decoder.begin_source(&capture.events, &mut self.source, *micros, None);
        put(&mut self.source, transaction.map_or(Item::Null, Item::Int64));
        put(&mut self.source, Item::Int64(*id));
        capture.events.send(out, &decoder.table, change, &[&self.source])?;
        if let Some(table) = other_table {
            capture.events.send(out, table, Change::Create(other), &[&self.source])?;
        }
        Ok(())
    }
}

fn change_of<'a>(id: i64, op: &str, before: &'a Row, after: &'a Row) -> Result<Change<'a>> {
    match op {
        "c" => Ok(Change::Create(after)),
        "u" => Ok(Change::Update { before, after }),
        "d" => Ok(Change::Delete(before)),
        "t" => Ok(Change::Truncate),
        _ => Err(Error::fatal(format!(
            "change {id} has the unknown operation '{op}'. Correct or delete it in the queue"
        ))),
    }
}
