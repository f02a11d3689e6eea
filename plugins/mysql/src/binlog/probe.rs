//! Reads a few events of one binlog file, without disturbing any replica.

use ferrule_sdk::prelude::*;

use super::connection::{BinlogConnection, ENDED, Replica};
use super::event::EventHeader;
use super::event_type;
use crate::offset::{Coordinates, FIRST_EVENT_POSITION, Offset};
use crate::server::Server;
use crate::settings::Settings;

/// With this id the server ends the connection at the end of its log, and drops no other with the same id.
const NO_REPLICA: u32 = 0;
const WAIT: Duration = Duration::from_secs(5);

pub struct Probe {
    log: BinlogConnection,
    /// When the file was created, in seconds since 1970.
    pub file_created: u32,
    /// The position of the event that `next` returns first.
    pub first_position: u64,
}

impl Probe {
    pub fn open(settings: &Settings, server_id: Option<&str>, from: &Coordinates) -> Result<Self> {
        let server = Server::connect(settings)?;
        if let Some(id) = server_id {
            server.check_is(id)?;
        }
        let log = BinlogConnection::open(server, Replica { id: NO_REPLICA, wants_queries: false }, from, None)?;
        let mut probe = Self { log, file_created: 0, first_position: from.position };
        loop {
            let header = probe.next()?.ok_or_else(|| Error::retriable(ENDED))?;
            if header.kind == event_type::FORMAT_DESCRIPTION {
                probe.file_created = header.seconds;
                probe.first_position = header.end.map_or(from.position, |end| end.position);
                return Ok(probe);
            }
        }
    }

    /// Returns `None` at the end of the log.
    pub fn next(&mut self) -> Result<Option<EventHeader>> {
        while !runtime::is_stopping() {
            match self.log.next(WAIT) {
                Ok(Some((header, _))) => return Ok(Some(header)),
                Ok(None) => {}
                Err(error) if error.message == ENDED => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Err(Error::retriable("the task is stopping"))
    }
}

/// Adds its file's creation time to an offset that the server has just given.
pub fn with_file_identity(settings: &Settings, mut offset: Offset) -> Result<Offset> {
    let top = Coordinates { position: FIRST_EVENT_POSITION, ..offset.coordinates.clone() };
    offset.identity.file_created = Probe::open(settings, offset.identity.server.as_deref(), &top)?.file_created;
    Ok(offset)
}
