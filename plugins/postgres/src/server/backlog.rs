//! Measures how much WAL the slot keeps on the server, and how much of it is yet to be delivered.

use ferrule_lib_sql::{Client, PostgresQuoting, Quoting, SqlResult};
use ferrule_sdk::prelude::*;

use super::Server;

pub const MEASURING_INTERVAL: Duration = Duration::from_secs(5);

pub fn report_backlog(server: &mut Server, slot: &str) -> SqlResult<()> {
    let sql = format!(
        "SELECT greatest(head - restart_lsn, 0), greatest(head - confirmed_flush_lsn, 0) FROM pg_replication_slots, \
           (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END AS head) wal \
         WHERE slot_name = {} AND restart_lsn IS NOT NULL",
        PostgresQuoting.literal(slot)
    );
    for [retained, backlog] in server.client.rows(&sql)? {
        for (name, bytes) in [("retained_wal_bytes", retained), ("backlog_bytes", backlog)] {
            if let Ok(bytes) = bytes.parse() {
                runtime::set_gauge(name, "", bytes);
            }
        }
    }
    Ok(())
}
