use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::plugin::Offsets;
use tokio::sync::Notify;

use super::broker::Broker;
use super::files::Cursor;
use crate::api::{Fetched, Tail};
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::{Result, TopicsError};

pub struct EmbeddedTail {
    /// The partitions are read in turn.
    cursors: VecDeque<Cursor>,
    wake: Arc<Notify>,
    max_records: usize,
}

impl EmbeddedTail {
    pub fn new(broker: &Broker, client: &Client, from: &Offsets) -> Result<Self> {
        let wake = Arc::default();
        let mut cursors = VecDeque::new();
        for (at, &offset) in from {
            let partition = broker.partition(at)?;
            partition.wake_on_append(&wake);
            cursors.push_back(Cursor::new(partition, offset));
        }
        Ok(Self { cursors, wake, max_records: client.max_poll_records() })
    }
}

#[async_trait]
impl Tail for EmbeddedTail {
    async fn next(&mut self) -> Result<(Fetched, Offsets)> {
        let is_behind = |cursor: &Cursor| cursor.next_offset < cursor.partition.bounds().end;
        while !self.cursors.iter().any(is_behind) {
            self.wake.notified().await;
        }
        self.cursors.rotate_left(self.cursors.iter().position(is_behind).unwrap_or(0));
        let mut cursor = self.cursors[0].clone();
        let max_records = self.max_records;
        let read = move || {
            let mut fetched = Fetched::default();
            cursor.read(&mut fetched, |fetched| fetched.is_full(max_records))?;
            Ok((cursor, fetched))
        };
        let (cursor, fetched) = blocking(read).await?;
        let at = cursor.partition.name.clone();
        let offset = cursor.next_offset;
        if fetched.batch.is_empty() {
            return Err(TopicsError::NotFound(format!("{at} no longer holds the offset {offset}")));
        }
        self.cursors[0] = cursor;
        self.cursors.rotate_left(1);
        Ok((fetched, [(at, offset)].into()))
    }

    async fn ends(&mut self) -> Result<Offsets> {
        Ok(self.cursors.iter().map(|cursor| (cursor.partition.name.clone(), cursor.partition.bounds().end)).collect())
    }
}
