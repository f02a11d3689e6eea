//! Reads rows for a verification, outside any task.

use ferrule_lib_capture_sql::{ChunkQueries, ChunkSource};
use ferrule_sdk::prelude::*;

use crate::capture::Capture;
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::Settings;
use crate::snapshot::chunks::{ChunkReader, ChunkState};
use crate::state::SchemaHistory;

pub struct Tables {
    capture: Capture,
    state: ChunkState,
    offset: Offset,
}

impl Tables {
    /// The task's stored state says which tables there are, with their definitions and topics.
    pub fn open(settings: Settings) -> Result<Self> {
        let stored = position(&settings.rules.partition())?;
        let mut server = Server::connect(&settings)?;
        let mut capture = Capture::new(settings);
        capture.identify(&mut server)?;
        if let Some(stored) = stored {
            capture.history = SchemaHistory::load(&stored.state)?.unwrap_or_default();
            capture.events.restore_topics(&stored)?;
        }
        Ok(Self { capture, state: ChunkState::default(), offset: Offset::default() })
    }
}

impl ChunkSource for Tables {
    fn queries(&mut self) -> impl ChunkQueries + '_ {
        ChunkReader { capture: &mut self.capture, state: &mut self.state, offset: &self.offset, has_stream: false }
    }
}
