//! Reads a command's results in batches. The next batch is asked for at once, so the server works while we do.

use std::ops::Range;

use ferrule_lib_bson::{Document, Item, Raw};
use ferrule_sdk::prelude::*;

use super::connection::{Connection, Reply};
use super::error::{MongoError, MongoResult};

/// Each batch is sized to hold about this much of documents like the last ones.
const BATCH_BYTES: usize = 1 << 20;
const FIRST_BATCH_SIZE: usize = 100;

/// Its connection can be used for nothing else until the cursor has ended.
pub struct Cursor {
    reply: Reply,
    /// Where the documents that have not been taken lie in the reply's body.
    untaken: std::vec::IntoIter<Range<usize>>,
    is_open: bool,
    batch_size: usize,
    /// How long the server waits for new results, if it is a cursor that does so.
    await_ms: Option<i32>,
}

impl Cursor {
    /// `reply` answers a command such as `find` or `aggregate`.
    pub fn new(connection: &mut Connection, reply: Reply, await_ms: Option<i32>) -> MongoResult<Self> {
        let mut cursor =
            Self { reply, untaken: Default::default(), is_open: true, batch_size: FIRST_BATCH_SIZE, await_ms };
        cursor.begin_batch(connection)?;
        Ok(cursor)
    }

    /// Runs a command whose results are few.
    pub fn all(connection: &mut Connection, database: &str, command: Document) -> MongoResult<Vec<Document>> {
        let reply = connection.run(database, command)?;
        let mut cursor = Self::new(connection, reply, None)?;
        let mut all = Vec::new();
        loop {
            while let Some(document) = cursor.next() {
                all.push(Document::read(document)?);
            }
            if cursor.has_ended() {
                return Ok(all);
            }
            cursor.reply = connection.receive()?;
            cursor.begin_batch(connection)?;
        }
    }

    fn begin_batch(&mut self, connection: &mut Connection) -> MongoResult<()> {
        let body = self.reply.body();
        let cursor = body.nested("cursor");
        let batch = cursor.get("nextBatch").or_else(|| cursor.get("firstBatch")).and_then(Item::nested);
        let namespace = cursor.text("ns").and_then(|namespace| namespace.split_once('.'));
        let (Some(batch), Some((database, collection)), Some(id)) = (batch, namespace, cursor.integer("id")) else {
            return Err(MongoError::protocol("it has no cursor"));
        };
        let place = |element: ferrule_lib_bson::Result<(&[u8], Item<'_>)>| {
            let bytes = element?.1.nested().ok_or_else(|| MongoError::protocol("a result is no document"))?.as_bytes();
            let start = bytes.as_ptr().addr() - body.as_bytes().as_ptr().addr();
            Ok(start..start + bytes.len())
        };
        self.untaken = batch.iter().map(place).collect::<MongoResult<Vec<_>>>()?.into_iter();
        if let Some(document_bytes) = batch.as_bytes().len().checked_div(self.untaken.len()) {
            self.batch_size = BATCH_BYTES.div_ceil(document_bytes);
        }
        self.is_open = id != 0;
        if self.is_open {
            let mut more =
                Document::of("getMore", id).with("collection", collection).with("batchSize", self.batch_size as i32);
            more.extend(self.await_ms.map(|millis| ("maxTimeMS".into(), millis.into())));
            connection.send(database, more, None)?;
        }
        Ok(())
    }

    /// Takes a new batch if this one is used up. Returns false if none came in time.
    pub fn fill(&mut self, connection: &mut Connection, wait: Duration) -> MongoResult<bool> {
        if self.is_batch_taken() && self.is_open {
            let Some(reply) = connection.try_receive(wait)? else { return Ok(false) };
            self.reply = reply;
            self.begin_batch(connection)?;
        }
        Ok(true)
    }

    /// Returns `None` at the end of the batch.
    pub fn next(&mut self) -> Option<Raw<'_>> {
        Raw::new(&self.reply.body().as_bytes()[self.untaken.next()?]).ok()
    }

    pub fn is_batch_taken(&self) -> bool {
        self.untaken.len() == 0
    }

    pub fn has_ended(&self) -> bool {
        self.is_batch_taken() && !self.is_open
    }

    /// Returns the token from which a change stream goes on after this batch.
    pub fn resume_token(&self) -> Option<Raw<'_>> {
        self.reply.body().nested("cursor").get("postBatchResumeToken")?.nested()
    }
}
