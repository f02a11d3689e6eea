//! A connection to the server, and what it is asked about itself.

pub mod backlog;
pub mod slot;
pub mod timeline;

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_lib_capture_sql::{HOST, USER};
use ferrule_lib_sql::{Client, PostgresClient, PostgresQuoting, Quoting, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use serde::de::DeserializeOwned;

use crate::columns::definition::DataType;
use crate::offset::Lsn;
use crate::settings::Settings;

const OLDEST_VERSION: u32 = 13;

/// These settings fix the text forms of values. They also lift timeouts that could end a snapshot, and row policies
/// that could hide rows from it. It is one statement, since before 13.6 a replication connection takes no more at once.
const SESSION: &str = "SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES \
    ('DateStyle', 'ISO'), ('IntervalStyle', 'iso_8601'), ('bytea_output', 'hex'), ('extra_float_digits', '3'), \
    ('TimeZone', 'UTC'), ('standard_conforming_strings', 'on'), ('row_security', 'off'), ('jit', 'off'), \
    ('statement_timeout', '0'), ('transaction_timeout', '0'), \
    ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0')) AS settings (name, wanted) USING (name)";
const PROPERTIES: &str =
    "SELECT current_setting('server_version_num')::int / 10000, scale(0::money::numeric), pg_is_in_recovery()";

pub struct Server {
    pub client: PostgresClient,
    /// The major version.
    pub version: u32,
    /// Whether the server was a standby when the connection was made.
    pub is_standby: bool,
    /// The digits after the point in the session's money.
    pub money_scale: usize,
    /// The types that have been looked up, by their ids.
    pub types: BTreeMap<u32, Rc<DataType>>,
}

/// The transactions that a query would see now.
pub struct Visibility {
    pub oldest_running: u64,
    pub next: u64,
    running: Vec<u64>,
}

impl Visibility {
    /// The stream has only the low 32 bits of an id.
    pub fn includes(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.next as u32) as i32) < 0 && self.running.iter().all(|running| *running as u32 != xid)
    }
}

impl Server {
    pub fn connect(settings: &Settings) -> SqlResult<Self> {
        let mut client = settings.connection.endpoint.connect_to_postgres()?;
        for sql in &settings.connection.initial_statements {
            client.query(sql)?;
        }
        Self::prepare(client)
    }

    /// Such a connection also takes replication commands.
    pub fn connect_as_replica(settings: &Settings) -> SqlResult<Self> {
        let mut endpoint = settings.connection.endpoint.clone();
        endpoint.session.push(("replication", "database".into()));
        Self::prepare(endpoint.connect_to_postgres()?)
    }

    fn prepare(mut client: PostgresClient) -> SqlResult<Self> {
        client.query(SESSION)?;
        let [version, scale, is_standby] = client.rows(PROPERTIES)?.pop().unwrap_or_default();
        Ok(Self {
            client,
            version: version.parse().unwrap_or(0),
            is_standby: is_standby == "t",
            money_scale: scale.parse().unwrap_or(2),
            types: BTreeMap::new(),
        })
    }

    /// Returns each row as a `T`, whose fields have the names of the columns.
    pub fn select<T: DeserializeOwned>(&mut self, sql: &str) -> SqlResult<Vec<T>> {
        let rows = self.client.rows(&format!("SELECT row_to_json(answer) FROM ({sql}) answer"))?;
        rows.iter().map(|[row]| serde_json::from_str(row).map_err(SqlError::protocol)).collect()
    }

    /// Returns the end of the WAL that can be streamed.
    pub fn end_of_log(&mut self) -> SqlResult<Lsn> {
        Lsn::parse(&self.client.value(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END",
        )?)
    }

    pub fn visibility(&mut self) -> SqlResult<Visibility> {
        let text = self.client.value("SELECT pg_current_snapshot()")?;
        match &Vec::from_iter(text.split([':', ',']).filter_map(|number| number.parse().ok()))[..] {
            [oldest_running, next, running @ ..] => {
                Ok(Visibility { oldest_running: *oldest_running, next: *next, running: running.into() })
            }
            _ => Err(SqlError::protocol("a snapshot has no bounds")),
        }
    }

    /// Returns an id above that of every transaction that has written so far.
    pub fn xid_horizon(&mut self) -> SqlResult<u64> {
        if self.is_standby {
            return Ok(self.visibility()?.next);
        }
        self.client.value("SELECT pg_current_xact_id()")?.parse().map_err(SqlError::protocol)
    }

    pub fn check_settings(&mut self, settings: &Settings) -> SqlResult<Vec<Problem>> {
        // Hosted services give the right through a role of theirs.
        let sql = "SELECT current_setting('wal_level'), EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication) \
            OR rolname IN ('rds_replication', 'rds_superuser') AND pg_has_role(oid, 'MEMBER'))";
        let [level, may_replicate] = self.client.rows(sql)?.pop().unwrap_or_default();
        let streams = settings.snapshot.mode.streams;
        let user = PostgresQuoting.identifier(&settings.connection.endpoint.user);
        let mut problems = Vec::new();
        let mut report = |key: &str, message: &str| problems.push(Problem::new(key, message));
        if self.version < OLDEST_VERSION {
            report(HOST, &format!("The server is PostgreSQL {}. Use {OLDEST_VERSION} or later", self.version));
        }
        if streams && level != "logical" {
            report(HOST, &format!("The server's wal_level is {level}. Set it to logical, and restart the server"));
        }
        if streams && may_replicate != "t" {
            report(USER, &format!("The user may not replicate. Run ALTER ROLE {user} REPLICATION"));
        }
        if settings.is_local_only && self.version < 16 {
            report("slot.stream.params", "origin=none needs PostgreSQL 16");
        }
        if streams && settings.slot_fails_over && self.version < 17 {
            report("slot.failover", "slot.failover needs PostgreSQL 17. Remove the setting");
        }
        Ok(problems)
    }
}
