//! The chunks of incremental snapshots.
//!
//! A chunk is read as of the stream's position or later, and is sent before the stream goes on. So it never hides a change
//! that was sent, and the stream then brings every change that the chunk may have missed.

use std::collections::VecDeque;
use std::rc::Rc;

use ferrule_lib_bson::{Bson, Document, Item, JsonWriter, Layout, Mode, Raw, parse_document, parse_value};
use ferrule_lib_capture_driver::{ChunkRead, ChunkSent, Chunks, Job, Marker, SnapshotQueue};
use ferrule_sdk::prelude::*;

use super::catalogue;
use super::events::{Change, Collection};
use super::task::Task;

const KEYS: JsonWriter = JsonWriter { mode: Mode::Canonical, layout: Layout::Compact, has_java_faults: false };

pub struct Chunk {
    collection: Rc<Collection>,
    documents: VecDeque<Vec<u8>>,
}

fn id_of(document: &[u8]) -> Result<Bson> {
    Ok(Bson::read(Raw::new(document)?.get("_id").unwrap_or(Item::Null))?)
}

impl Task {
    /// One reply holds the result, so it has at most 16 MB.
    fn find_some(&mut self, database: &str, find: Document, limit: i32) -> Result<VecDeque<Vec<u8>>> {
        let find = find.with("limit", limit).with("batchSize", limit).with("singleBatch", true);
        let reply = self.control()?.run(database, find)?;
        let documents = reply.body().nested("cursor").nested("firstBatch").values().filter_map(Item::nested);
        Ok(documents.map(|document| document.as_bytes().into()).collect())
    }
}

impl Chunks for &mut Task {
    type LogPosition = ();

    fn queue(&mut self) -> &mut SnapshotQueue {
        &mut self.queue
    }

    fn captured(&mut self) -> Result<Vec<Vec<String>>> {
        let settings = self.settings.clone();
        let listed = catalogue::captured(&settings, self.control()?)?.into_iter().filter(|listed| !listed.is_view);
        Ok(listed.map(|listed| vec![listed.namespace]).collect())
    }

    /// A chunk waits for no position, since the stream waits for the chunk.
    fn end_of_log(&mut self) -> Result<()> {
        Ok(())
    }

    fn has_passed(&mut self, (): &()) -> Result<bool> {
        Ok(true)
    }

    fn read(&mut self, job: &mut Job) -> Result<ChunkRead> {
        let Some(collection) = self.events.collection(&job.collection)? else { return Ok(ChunkRead::Gone) };
        let (database, name) = collection.database_and_name();
        let time = catalogue::cluster_time(self.control()?)?;
        // This member may be behind the one that the stream reads.
        if time < self.offset.as_ref().map_or(0, |offset| offset.time.saturating_sub(1)) {
            return Ok(ChunkRead::TooEarly);
        }
        let filter = parse_document(job.filter.as_deref().unwrap_or("{}"))?;
        if job.last_key.is_empty() {
            let find = catalogue::find(name, Document::default(), time).with("sort", Document::of("_id", -1));
            let Some(last) = self.find_some(database, find, 1)?.pop_front() else { return Ok(ChunkRead::Empty) };
            let total = catalogue::estimated_count(self.control()?, &job.collection)?;
            job.begin(vec!["_id".into()], vec![KEYS.to_text(&id_of(&last)?)?], total);
        }
        let last_id = parse_value(&job.last_key[0])?;
        let sent_id = job.sent_key.first().map(|id| parse_value(id)).transpose()?;
        let unsent = sent_id.iter().map(|id| Document::of("_id", Document::of("$ne", id.clone())));
        let wanted = Document::of("$and", Bson::from_iter(unsent.chain([filter.clone()])));
        let find = catalogue::in_order(catalogue::find(name, wanted, time), sent_id);
        let limit = self.settings.chunk_size;
        let mut documents = self.find_some(database, find.with("max", Document::of("_id", last_id.clone())), limit)?;
        let end_key = match documents.back() {
            Some(last) => vec![KEYS.to_text(&id_of(last)?)?],
            None => {
                // The bound above leaves out the last document itself.
                let only_last = Bson::from_iter([filter, Document::of("_id", Document::of("$eq", last_id))]);
                documents =
                    self.find_some(database, catalogue::find(name, Document::of("$and", only_last), time), 1)?;
                job.last_key.clone()
            }
        };
        self.chunk = Some(Chunk { collection, documents });
        Ok(ChunkRead::HeldWithoutKey { end_key })
    }

    fn is_held(&mut self) -> bool {
        self.chunk.is_some()
    }

    fn discard(&mut self) {
        self.chunk = None;
    }

    fn send(&mut self, out: &mut SourceBatch) -> Result<ChunkSent> {
        let mut rows = 0;
        self.events.read_clock();
        while let Some(chunk) = self.chunk.as_mut().filter(|_| !out.is_full()) {
            let Some(document) = chunk.documents.pop_front() else {
                self.chunk = None;
                break;
            };
            self.events.send(out, &chunk.collection, &Change::read(Raw::new(&document)?, Marker::Incremental))?;
            rows += 1;
        }
        Ok(ChunkSent { rows, is_complete: self.chunk.is_none() })
    }
}
