//! Finds server settings under which the binlog leaves out changes to captured tables.

use std::collections::BTreeSet;

use ferrule_lib_capture_driver::NEW_SNAPSHOT;
use ferrule_lib_capture_sql::HOST;
use ferrule_lib_sql::Client;
use ferrule_sdk::prelude::*;

use super::list_tables;
use crate::server::{LogStatus, Server};
use crate::settings::Settings;

/// Whether [`check`] could fail later, once a database is created or replication is started.
pub fn has_any(server: &mut Server) -> Result<bool> {
    let LogStatus { do_db, ignore_db, .. } = server.log_status()?;
    Ok(!do_db.is_empty() || !ignore_db.is_empty() || disabled_replica_logging(server).is_some())
}

pub fn check(server: &mut Server, settings: &Settings) -> Result<Option<Problem>> {
    if !settings.snapshot.mode.streams {
        return Ok(None);
    }
    let afterwards = format!("If the connector has run meanwhile, {NEW_SNAPSHOT}");
    if let Some(variable) = disabled_replica_logging(server)
        && is_replica(server)?
    {
        return Ok(Some(Problem::new(
            HOST,
            format!(
                "The server is a replica with {variable}=OFF, so its binlog lacks the changes that it replicates. \
                 Restart it with {variable}=ON, or capture its primary. If it was promoted, run RESET REPLICA ALL. {afterwards}"
            ),
        )));
    }
    Ok(filtered_database(server, settings)?.map(|(option, database)| {
        Problem::new(
            "database.include.list",
            format!(
                "The server's {option} keeps the captured database {database} out of its binlog. \
                 Change that option, or leave the database out by database.include.list or database.exclude.list. {afterwards}"
            ),
        )
    }))
}

/// Returns the name of the variable that makes a replica log what it replicates, if it is off.
fn disabled_replica_logging(server: &Server) -> Option<&'static str> {
    ["log_replica_updates", "log_slave_updates"].into_iter().find(|name| server.variable(name) == "OFF")
}

fn is_replica(server: &mut Server) -> Result<bool> {
    if server.is_mariadb {
        // MariaDB's SHOW REPLICA STATUS needs one more privilege.
        let running = server.client.rows("SHOW GLOBAL STATUS LIKE 'Slaves\\_running'")?;
        return Ok(running.iter().any(|[_, count]| count != "0") || server.variable("wsrep_on") == "ON");
    }
    let is_recent = !server.variable("log_replica_updates").is_empty();
    Ok(!server.client.rows::<1>(if is_recent { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" })?.is_empty())
}

/// Returns the option that keeps a captured database out of the binlog, and that database.
fn filtered_database(server: &mut Server, settings: &Settings) -> Result<Option<(&'static str, String)>> {
    let LogStatus { do_db, ignore_db, .. } = server.log_status()?;
    if do_db.is_empty() && ignore_db.is_empty() {
        return Ok(None);
    }
    let tables = list_tables(server)?;
    let mut captured: BTreeSet<_> =
        tables.into_keys().filter(|id| settings.captures(id)).map(|id| id.database).collect();
    // With no table list, a database's first table would be captured too.
    if settings.rules.tables.is_empty() {
        let databases = server.client.rows("SELECT schema_name FROM information_schema.schemata")?;
        let names = databases.into_iter().map(|[name]| server.fold_name(name));
        captured.extend(names.filter(|name| settings.captures_database(name)));
    }
    let lists = |list: &str, database: &str| list.split(',').any(|name| server.fold_name(name.into()) == database);
    // The server heeds the second list only if the first is empty.
    Ok(if do_db.is_empty() {
        captured.into_iter().find(|name| lists(&ignore_db, name)).map(|name| ("binlog-ignore-db", name))
    } else {
        captured.into_iter().find(|name| !lists(&do_db, name)).map(|name| ("binlog-do-db", name))
    })
}
