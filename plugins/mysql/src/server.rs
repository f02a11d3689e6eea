//! A connection to the server, and what it is asked about itself.

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_lib_capture_sql::{HOST, USER};
use ferrule_lib_sql::{Client, MySqlClient, MySqlQuoting, Quoting, SqlResult};
use ferrule_sdk::prelude::*;

use crate::offset::gtids::Gtids;
use crate::offset::{BinlogIdentity, Coordinates, Offset};
use crate::settings::{Locking, SERVER_ID, Settings};

/// A task that is paused or held back stops reading, which must not end its snapshot.
const SESSION: &str = "SET net_write_timeout = 31536000, wait_timeout = 31536000, sql_quote_show_create = 1, sql_select_limit = DEFAULT, \
                       sql_mode = REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', '') \
                       /*!50708 , max_execution_time = 0 */ /*M! , max_statement_time = 0 */";
/// Each of these variables must have this value, if the server has the variable.
const REQUIRED_VARIABLES: [(&str, &str); 5] = [
    ("log_bin", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_value_options", ""),
    ("binlog_alter_two_phase", "OFF"),
];
const OTHER_VARIABLES: [&str; 15] = [
    "version",
    "server_id",
    "server_uuid",
    "gtid_mode",
    "binlog_checksum",
    "lower_case_table_names",
    "character_set_server",
    "collation_server",
    "read_only",
    "log_replica_updates",
    "log_slave_updates",
    "wsrep_on",
    "innodb_native_foreign_keys",
    "binlog_rows_query_log_events",
    "binlog_annotate_row_events",
];

pub struct Server {
    pub client: MySqlClient,
    /// MySQL's `server_uuid`, or MariaDB's `server_id`.
    pub id: Rc<str>,
    pub is_mariadb: bool,
    variables: HashMap<String, String>,
}

pub struct LogStatus {
    file: String,
    position: String,
    /// The databases in `binlog-do-db`, with commas between them.
    pub do_db: String,
    pub ignore_db: String,
    /// MariaDB leaves this empty.
    gtids: String,
}

impl Server {
    pub fn connect(settings: &Settings) -> SqlResult<Self> {
        let mut server = Self {
            client: settings.connection.endpoint.connect_to_mysql()?,
            id: "".into(),
            is_mariadb: false,
            variables: HashMap::new(),
        };
        for sql in [SESSION].into_iter().chain(settings.connection.initial_statements.iter().map(String::as_str)) {
            server.client.query(sql)?;
        }
        let names = [&REQUIRED_VARIABLES.map(|(name, _)| name)[..], &OTHER_VARIABLES].concat().join("','");
        let sql = format!("SHOW GLOBAL VARIABLES WHERE variable_name IN ('{names}')");
        server.variables = server.client.rows(&sql)?.into_iter().map(|[name, value]| (name, value)).collect();
        server.is_mariadb = server.variable("version").contains("MariaDB");
        server.id = server.variable(if server.is_mariadb { "server_id" } else { "server_uuid" }).into();
        Ok(server)
    }

    /// All the connections of a task must reach the server whose log was checked.
    pub fn check_is(&self, id: &str) -> Result<()> {
        if *self.id != *id {
            return Err(Error::retriable(format!("{HOST} led to the server {id}, and now leads to {}", self.id)));
        }
        Ok(())
    }

    pub fn limit_lock_wait(&mut self, settings: &Settings) -> SqlResult<()> {
        self.client.run(&format!("SET lock_wait_timeout = {}", settings.lock_timeout.as_secs().max(1))).map(drop)
    }

    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn folds_names(&self) -> bool {
        self.variable("lower_case_table_names") != "0"
    }

    /// Returns a database's or a table's name as the server compares it.
    pub fn fold_name(&self, name: String) -> String {
        if self.folds_names() { name.to_lowercase() } else { name }
    }

    pub fn check_settings(&self, settings: &Settings) -> Vec<Problem> {
        let wrong = |(name, needed): (&str, &str)| {
            let found = self.variables.get(name).filter(|found| !found.eq_ignore_ascii_case(needed))?;
            Some(Problem::new(
                HOST,
                format!("The server has {name}={found}. Set {name}='{needed}' in its configuration"),
            ))
        };
        let mut problems: Vec<_> = REQUIRED_VARIABLES.into_iter().filter_map(wrong).collect();
        if self.variable("server_id") == settings.server_id.to_string() {
            problems.push(Problem::new(
                SERVER_ID,
                format!("The server itself has the id {}. Choose another {SERVER_ID}", settings.server_id),
            ));
        }
        let queries = if self.is_mariadb { "binlog_annotate_row_events" } else { "binlog_rows_query_log_events" };
        if settings.includes_query && self.variable(queries) == "OFF" {
            let message = format!("The server logs no queries. Set {queries}=ON on it, or remove include.query");
            problems.push(Problem::new("include.query", message));
        }
        if settings.filters_by_gtid && !self.is_mariadb && self.variable("gtid_mode") != "ON" {
            let message = "The server has no GTIDs to filter by. Set gtid_mode=ON on it, \
                           or remove gtid.source.includes and gtid.source.excludes";
            problems.push(Problem::new(HOST, message));
        }
        problems
    }

    pub fn check_grants(&mut self, settings: &Settings) -> SqlResult<Vec<Problem>> {
        let grants = self.client.rows("SHOW GRANTS")?;
        let has = |privileges: &[&str], scope: &str| {
            let mut lists = grants.iter().filter_map(|[grant]| grant.strip_prefix("GRANT ")?.split_once(scope));
            lists.any(|(list, _)| {
                list == "ALL PRIVILEGES" || privileges.iter().any(|privilege| list.contains(privilege))
            })
        };
        let everywhere = " ON *.* ";
        let mode = settings.snapshot.mode;
        let needs_lock = settings.locking != Locking::None && mode.sends_definitions;
        let checks = [
            ("REPLICATION SLAVE", !mode.streams || has(&["REPLICATION SLAVE"], everywhere)),
            ("REPLICATION CLIENT", has(&["REPLICATION CLIENT", "BINLOG MONITOR", "SUPER"], everywhere)),
            ("SELECT", has(&["SELECT"], " ON ")),
            ("RELOAD", !needs_lock || has(&["RELOAD", "FLUSH_TABLES"], everywhere) || has(&["LOCK TABLES"], " ON ")),
        ];
        let missing: Vec<_> =
            checks.into_iter().filter(|(_, is_met)| !is_met).map(|(privilege, _)| privilege).collect();
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let account = self.client.value("SELECT CURRENT_USER()")?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(vec![Problem::new(
            USER,
            format!("The user lacks privileges. Run: GRANT {} ON *.* TO '{user}'@'{host}'", missing.join(", ")),
        )])
    }

    /// Reads the end of the log and the options that filter it.
    pub fn log_status(&mut self) -> Result<LogStatus> {
        let version: Vec<u32> =
            self.variable("version").split('.').take(2).filter_map(|part| part.parse().ok()).collect();
        let sql = if self.is_mariadb || version < vec![8, 2] { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
        let row = self
            .client
            .rows(sql)?
            .pop()
            .ok_or_else(|| Error::fatal("the server keeps no binlog. Start it with log_bin"))?;
        let [file, position, do_db, ignore_db, gtids] = row;
        Ok(LogStatus { file, position, do_db, ignore_db, gtids })
    }

    /// Returns the end of the log, without MariaDB's GTIDs.
    pub fn end_of_log(&mut self) -> Result<Offset> {
        let LogStatus { file, position, gtids, .. } = self.log_status()?;
        self.offset_at(file, &position, Some(&gtids))
    }

    /// Returns the offset of the open transaction's consistent snapshot, if the server can tell it.
    pub fn snapshot_offset(&mut self) -> Result<Option<Offset>> {
        let status: HashMap<_, _> = self
            .client
            .rows("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")?
            .into_iter()
            .map(|[name, value]| (name.to_lowercase(), value))
            .collect();
        let get = |name: &str| status.get(&format!("binlog_snapshot_{name}")).map_or("", String::as_str);
        let executed = status.get("binlog_snapshot_gtid_executed").map(String::as_str);
        if get("file").is_empty() {
            return Ok(None);
        }
        self.offset_at(get("file").into(), get("position"), executed).map(Some)
    }

    fn offset_at(&self, file: String, position: &str, executed: Option<&str>) -> Result<Offset> {
        let coordinates = Coordinates { position: position.parse().map_err(Error::fatal)?, file: file.into() };
        let gtids = executed.and_then(|set| if set.is_empty() { Some(Gtids::EMPTY) } else { Gtids::parse(set) });
        let gtids = gtids.filter(|_| self.variable("gtid_mode") == "ON");
        let identity = BinlogIdentity { server: Some(self.id.clone()), ..BinlogIdentity::default() };
        Ok(Offset { coordinates, identity, gtids, seconds: runtime::now_ms() / 1000, ..Offset::default() })
    }

    /// Adds MariaDB's GTIDs. The server reads its log up to the offset to find them, so no lock should be held
    /// meanwhile.
    pub fn with_gtids(&mut self, offset: Offset) -> SqlResult<Offset> {
        Ok(Offset { gtids: self.mariadb_gtids(&offset.coordinates)?.or(offset.gtids), ..offset })
    }

    pub fn mariadb_gtids(&mut self, Coordinates { file, position }: &Coordinates) -> SqlResult<Option<Gtids>> {
        if !self.is_mariadb {
            return Ok(None);
        }
        let sql = format!("SELECT BINLOG_GTID_POS({}, {position})", MySqlQuoting.literal(file));
        // The answer is null for coordinates that are not in the log.
        let state = self.client.query(&sql)?.into_iter().flatten().flatten().next();
        Ok(state.and_then(|state| if state.is_empty() { Some(Gtids::EMPTY) } else { Gtids::parse(&state) }))
    }

    /// Returns the offset's GTIDs, if the log is to be found by them.
    pub fn usable_gtids(&mut self, settings: &Settings, offset: &Offset) -> SqlResult<Option<Gtids>> {
        Ok(match offset.gtids.clone().filter(|gtids| !settings.ignores_gtids && *gtids != Gtids::EMPTY) {
            Some(gtids @ Gtids::MariaDb(_)) if self.is_mariadb => Some(gtids),
            Some(mut gtids @ Gtids::MySql(_)) if self.variable("gtid_mode") == "ON" => {
                // Debezium's offsets leave out the sources that it filters.
                if let Some(purged) = Gtids::parse(&self.client.value("SELECT @@global.gtid_purged")?) {
                    gtids.adopt(&purged, |source| !settings.gtid_sources.keeps(source));
                }
                Some(gtids)
            }
            _ => None,
        })
    }
}
