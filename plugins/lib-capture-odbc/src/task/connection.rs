//! A task's session, which is opened when it is first needed and again after each error.

use std::rc::Rc;

use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use super::query_timeout::QueryTimeout;
use crate::settings::PollingSettings;

pub struct Connection {
    settings: Rc<PollingSettings>,
    session: Option<Session>,
    query_timeout: QueryTimeout,
    /// When a session was last handed out. It is `None` after a failure to connect.
    in_use_since: Option<Duration>,
}

impl Connection {
    pub fn new(settings: Rc<PollingSettings>) -> Self {
        let query_timeout = QueryTimeout::new(settings.timeouts.query);
        Self { settings, session: None, query_timeout, in_use_since: None }
    }

    pub fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => self.open_session()?,
        };
        self.in_use_since = Some(runtime::monotonic());
        Ok(self.session.insert(session))
    }

    /// Opens a further session, which is the caller's to keep.
    pub fn open_session(&mut self) -> Result<Session> {
        self.in_use_since = None;
        let session = self.settings.connect(self.query_timeout.limit())?;
        self.in_use_since = Some(runtime::monotonic());
        Ok(session)
    }

    pub fn run_heartbeat_query(&mut self) -> Result<()> {
        if let Some(sql) = self.settings.rules.heartbeat_query.clone() {
            self.session()?.execute(&sql, &[])?;
        }
        Ok(())
    }

    /// Call it after each successful poll of the stream.
    pub fn note_success(&mut self) {
        self.query_timeout.note_success();
    }

    /// If the failed step ran for as long as a statement may, later sessions may wait longer.
    pub fn note_failure(&mut self) {
        if let Some(since) = self.in_use_since {
            self.query_timeout.note_failure(runtime::monotonic() - since);
        }
    }

    pub fn close(&mut self) {
        self.session = None;
    }
}
