//! A transaction that sees the data, and a catalogue that has the tables, as of one position in the binlog.

use ferrule_lib_capture_relational::parallel::ReaderPool;
use ferrule_lib_sql::{Client, Fault, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::binlog::with_file_identity;
use crate::catalogue::{Catalogue, list_tables};
use crate::columns::definition::TableId;
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::{Locking, Settings};

pub struct View {
    pub server: Server,
    pub offset: Offset,
    pub catalogue: Catalogue,
    _lock: Option<Lock>,
}

/// The lock has a connection of its own, so that releasing it does not end the transaction.
struct Lock {
    _connection: Server,
    /// The locked tables, or `None` if the whole server is locked.
    tables: Option<Vec<TableId>>,
}

pub fn begin_transaction(server: &mut Server) -> SqlResult<()> {
    server.client.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
    server.client.run("START TRANSACTION WITH CONSISTENT SNAPSHOT").map(drop)
}

fn lock(settings: &Settings, server_id: &str) -> Result<Lock> {
    let mut connection = Server::connect(settings)?;
    connection.check_is(server_id)?;
    connection.limit_lock_wait(settings)?;
    // One long query on any table holds up the global lock.
    let Err(global_error) = connection.client.run("FLUSH TABLES WITH READ LOCK") else {
        return Ok(Lock { _connection: connection, tables: None });
    };
    runtime::log(
        Level::Info,
        format!("the captured tables are locked instead of the server: {}", global_error.message),
    );
    let tables: Vec<_> = list_tables(&mut connection)?.into_keys().filter(|id| settings.captures(id)).collect();
    if !tables.is_empty() {
        let list: Vec<_> = tables.iter().map(|id| id.quoted() + " READ").collect();
        connection.client.run(&format!("LOCK TABLES {}", list.join(", "))).map_err(|error| match error.fault {
            Fault::Denied if global_error.fault == Fault::Outage => global_error.into(),
            Fault::Denied => Error::fatal(format!(
                "{}. Grant the user RELOAD or LOCK TABLES, or set snapshot.locking.mode=none",
                error.message
            )),
            _ => error.into(),
        })?;
    }
    Ok(Lock { _connection: connection, tables: Some(tables) })
}

impl View {
    /// The transactions of the pool's readers begin under the same lock, and so see the same data.
    pub fn open(mut server: Server, settings: &Settings, pool: Option<&mut ReaderPool>) -> Result<Self> {
        let is_locked = settings.locking != Locking::None && settings.snapshot.mode.sends_definitions;
        let lock = if is_locked { Some(lock(settings, &server.id)?) } else { None };
        // Without a lock, changes from here to the transaction's start come twice. The other order would lose them.
        let before = server.end_of_log()?;
        begin_transaction(&mut server)?;
        let offset = if is_locked { before } else { server.snapshot_offset()?.unwrap_or(before) };
        if let Some(pool) = pool {
            pool.enter(offset.to_json())?;
            if !is_locked {
                let what = "with snapshot.locking.mode=none, each of snapshot.max.threads sees a moment of its own";
                runtime::log(Level::Warn, format!("{what}. Changes around the start may come twice"));
            }
        }
        let catalogue = Catalogue::read(&mut server, |id| settings.reads_definition_of(id))?;
        if let Some(Lock { tables: Some(locked), .. }) = &lock
            && !catalogue.tables.keys().filter(|id| settings.captures(id)).eq(locked)
        {
            return Err(Error::retriable("a table was created while the others were being locked"));
        }
        let _lock = lock.filter(|_| settings.locking == Locking::Extended);
        let offset = server.with_gtids(offset)?;
        // A user who only takes snapshots need not be allowed to read the log.
        let offset = if settings.snapshot.mode.streams { with_file_identity(settings, offset)? } else { offset };
        Ok(Self { offset, server, catalogue, _lock })
    }
}
