//! Reads rows for a verification, outside any task.

use ferrule_lib_capture_sql::{ChunkQueries, ChunkSource};
use ferrule_sdk::prelude::*;

use crate::capture::Capture;
use crate::offset::{Lsn, Offset};
use crate::settings::Settings;
use crate::snapshot::chunks::{ChunkReader, ChunkState};
use crate::state::FollowedTables;

pub struct Tables {
    capture: Capture,
    state: ChunkState,
}

impl Tables {
    /// The task's stored state says which topic each table has.
    pub fn open(settings: Settings) -> Result<Self> {
        let stored = position(&settings.rules.partition())?;
        let mut capture = Capture::new(settings);
        if let Some(stored) = stored {
            capture.followed_tables = FollowedTables::load(&stored)?;
            capture.events.restore_topics(&stored)?;
        }
        Ok(Self { capture, state: ChunkState::default() })
    }
}

impl ChunkSource for Tables {
    fn queries(&mut self) -> impl ChunkQueries + '_ {
        ChunkReader { capture: &mut self.capture, offset: Offset::default(), reached: Lsn(0), state: &mut self.state }
    }
}
