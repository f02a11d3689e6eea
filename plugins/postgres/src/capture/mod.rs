//! What a task's snapshots and its stream share.

pub mod decoder;
pub mod publication_sync;
pub mod source_block;

use std::collections::VecDeque;
use std::rc::Rc;

use ferrule_lib_capture_relational::Events;
use ferrule_lib_sql::SqlResult;
use ferrule_sdk::prelude::*;

use self::publication_sync::PublicationSync;
use crate::catalogue::routing::Routing;
use crate::offset::{Lsn, Offset};
use crate::server::Server;
use crate::settings::Settings;
use crate::state::FollowedTables;

const MAX_RECENT_TRANSACTIONS: usize = 1 << 16;

pub struct Capture {
    pub settings: Rc<Settings>,
    pub events: Events,
    /// The offset after the records that have been added to a batch. It is `None` before the first snapshot.
    pub offset: Option<Offset>,
    pub is_offset_from_operator: bool,
    /// The worker has stored an offset at this position, so the slot may release the WAL before it.
    pub durable: Lsn,
    /// The slot's position when the task last connected.
    pub confirmed: Lsn,
    /// The slot's position, if the stream from there was not what had been read before.
    pub diverged_from: Option<Lsn>,
    pub routing: Routing,
    pub followed_tables: FollowedTables,
    /// An ordinary connection, for queries while the stream runs.
    pub session: Option<Server>,
    /// A transaction with a lower id may have changed a table before it was published, so chunks wait for it to end.
    pub xid_horizon: u64,
    publication_sync: PublicationSync,
    /// The transactions that were streamed, and that queries may not see yet.
    recent_xids: VecDeque<u32>,
}

impl Capture {
    pub fn new(settings: Settings) -> Self {
        Self {
            events: Events::new(settings.rules.clone(), source_block::fields()),
            settings: settings.into(),
            offset: None,
            is_offset_from_operator: false,
            durable: Lsn(0),
            confirmed: Lsn(0),
            diverged_from: None,
            routing: Routing::default(),
            followed_tables: FollowedTables::default(),
            session: None,
            xid_horizon: 0,
            publication_sync: PublicationSync::default(),
            recent_xids: VecDeque::new(),
        }
    }

    /// Returns the session, and connects it if need be.
    pub fn server(&mut self) -> SqlResult<&mut Server> {
        match &mut self.session {
            Some(server) => Ok(server),
            empty => Ok(empty.insert(Server::connect(&self.settings)?)),
        }
    }

    pub fn assign_topics(&mut self, routing: &Routing) -> Result<()> {
        self.events.assign_topics(routing.tables.values().map(|table| (table.schema.as_str(), table.table.as_str())))
    }

    /// Reads the routing again, without changing the publication.
    pub fn refresh_routing(&mut self) -> SqlResult<()> {
        let settings = self.settings.clone();
        self.routing = Routing::read(self.server()?, &settings)?;
        self.followed_tables.restore_parents(&mut self.routing);
        Ok(())
    }

    pub fn note_streamed(&mut self, xid: u32) {
        if self.recent_xids.len() == MAX_RECENT_TRANSACTIONS {
            self.recent_xids.pop_front();
        }
        self.recent_xids.push_back(xid);
    }

    /// A commit is in the WAL before queries see it, and long before if it waits for a standby.
    pub fn are_streamed_changes_visible(&mut self) -> SqlResult<bool> {
        if self.recent_xids.is_empty() {
            return Ok(true);
        }
        let visibility = self.server()?.visibility()?;
        self.recent_xids.retain(|xid| !visibility.includes(*xid));
        Ok(self.recent_xids.is_empty())
    }
}
