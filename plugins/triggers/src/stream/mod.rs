//! Polls the queue, and sends its changes a page at a time.

mod images;
mod queue;
mod reader;
mod routes;

use ferrule_lib_capture_driver::StreamStep;
use ferrule_lib_capture_odbc::{CapturedTable, TableDefinition};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

pub use self::queue::Queue;
pub use self::reader::QueueReader;
pub use self::routes::routes;
use crate::capture::Capture;
use crate::catalogue::Inventory;
use crate::install::Installer;

pub struct Stream {
    reader: QueueReader,
    /// The captured tables as the plan found them.
    tables: Vec<TableDefinition>,
    /// What was installed then.
    inventory: Inventory,
    /// When the catalogue is to be read again.
    check_at: Duration,
}

impl Stream {
    pub fn new(capture: &Capture, reader: QueueReader, tables: &[CapturedTable], inventory: Inventory) -> Self {
        let tables = tables.iter().map(|table| table.decoder.definition.clone()).collect();
        Self { reader, tables, inventory, check_at: runtime::monotonic() + capture.settings.check_interval }
    }

    /// It also purges the pages that are durable, since the check looks for generations that no change needs any more.
    pub fn needs_new_plan(&mut self, capture: &Capture, session: &mut Session) -> Result<bool> {
        if self.reader.needs_snapshot {
            return Ok(true);
        }
        self.reader.purge(capture, session)?;
        if runtime::monotonic() < self.check_at {
            return Ok(false);
        }
        let tables = capture.list_tables(session)?;
        let found = Inventory::read(&capture.triggers, session)?;
        self.check_at = runtime::monotonic() + capture.settings.check_interval;
        if !tables.iter().map(|table| &table.definition).eq(&self.tables) || found != self.inventory {
            return Ok(true);
        }
        let installer = Installer::new(&capture.triggers, &found);
        if !installer.watch_partitions(session, &self.tables)?.is_empty() {
            return Ok(true);
        }
        Ok(!capture.triggers.prints_ddl && !installer.drop_unused_generations(session)?.is_empty())
    }

    pub fn poll(&mut self, capture: &mut Capture, session: &mut Session, out: &mut SourceBatch) -> Result<StreamStep> {
        let sent_page = capture.planned_offset().page;
        let queue = &mut self.reader.queue;
        if sent_page == queue.last_page {
            let ids = Queue::ids_without_page(&capture.triggers.names, session, 0)?;
            queue.add_page(&capture.triggers.names, session, &ids)?;
        }
        if sent_page >= queue.last_page {
            // The queue is empty, so no transaction is partly sent.
            self.reader.taken_keys.clear();
            return Ok(StreamStep::Idle { pause: capture.settings.poll_interval });
        }
        self.reader.send_page(capture, session, out)?;
        Ok(StreamStep::Continue { lag_ms: self.reader.lag_ms })
    }
}
