//! Lists and removes the slot and the publication that a deleted connector leaves on the server.

use ferrule_lib_sql::{Client, PostgresQuoting, Quoting, SqlError};
use ferrule_sdk::Leftover;
use ferrule_sdk::prelude::*;

use crate::catalogue::publication::{COMMENT_PREFIX, Publication};
use crate::server::Server;
use crate::settings::Settings;

const SLOT: &str = "replication slot";
const PUBLICATION: &str = "publication";

fn connect(settings: &Settings) -> Result<Server> {
    let explain = |error: SqlError| {
        let slot = &settings.slot;
        let message = format!("the slot {slot} may still hold WAL, but the server cannot be asked: {}", error.message);
        Error::from(SqlError { message, ..error })
    };
    Server::connect(settings).map_err(explain)
}

/// The catalogue does not say which publication a slot is read with. So any other slot may need ours, unless we have
/// created another publication for it.
fn has_other_readers(server: &mut Server, settings: &Settings) -> Result<bool> {
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin = 'pgoutput' \
           AND NOT temporary AND slot_name <> {} AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname <> {} \
             AND obj_description(oid, 'pg_publication') = '{COMMENT_PREFIX}' || slot_name))",
        PostgresQuoting.literal(&settings.slot),
        PostgresQuoting.literal(&settings.publication)
    );
    Ok(server.client.value(&sql)? == "t")
}

pub fn list(settings: &Settings) -> Result<Vec<Leftover>> {
    if !settings.snapshot.mode.streams {
        return Ok(Vec::new());
    }
    let mut server = connect(settings)?;
    let endpoint = &settings.connection.endpoint;
    let (host, port) = &endpoint.hosts[0];
    let leftover = |kind: &str, name: &str| Leftover {
        kind: kind.into(),
        name: name.into(),
        server: format!("{host}:{port}/{}", endpoint.database),
    };
    let mut found = Vec::new();
    let sql = format!(
        "SELECT slot_name FROM pg_replication_slots \
         WHERE slot_name = {} AND database = current_database() AND plugin = 'pgoutput'",
        PostgresQuoting.literal(&settings.slot)
    );
    if !server.client.query(&sql)?.is_empty() {
        found.push(leftover(SLOT, &settings.slot));
    }
    let is_ours = Publication::find(&mut server, settings)?.is_some_and(|publication| publication.is_ours);
    if is_ours && !has_other_readers(&mut server, settings)? {
        found.push(leftover(PUBLICATION, &settings.publication));
    }
    Ok(found)
}

/// The slot goes first. While it is in use the server refuses, and its reader keeps the publication too.
pub fn remove(settings: &Settings, leftovers: &[Leftover]) -> Result<()> {
    let mut server = connect(settings)?;
    for slot in leftovers.iter().filter(|leftover| leftover.kind == SLOT) {
        server.client.query(&format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {}",
            PostgresQuoting.literal(&slot.name)
        ))?;
    }
    for publication in leftovers.iter().filter(|leftover| leftover.kind == PUBLICATION) {
        server
            .client
            .query(&format!("DROP PUBLICATION IF EXISTS {}", PostgresQuoting.identifier(&publication.name)))?;
    }
    Ok(())
}
