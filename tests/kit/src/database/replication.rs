//! PostgreSQL standbys, and MySQL and MariaDB replicas.

use super::{Database, Engine};
use crate::{output_of, wait_until};

impl Database {
    /// Starts an asynchronous standby or replica that has all that this server has now. It takes this server's flags.
    ///
    /// A PostgreSQL standby uses the physical slot `standby_PORT`, and can copy failover slots with
    /// `pg_sync_replication_slots()`. A replica replays this server's binlog from its start, by GTID where the server
    /// has them, and writes what it replays to its own binlog.
    pub fn standby(&self) -> Self {
        let mut standby = Self::without_data(self.engine, self.flags.clone());
        if self.engine == Engine::Postgres {
            standby.start_from_backup(self);
        } else {
            standby.start_as_replica(self);
        }
        standby.catch_up_with(self);
        standby
    }

    fn start_from_backup(&mut self, primary: &Self) {
        let source = format!("host={} port={} user=root dbname=postgres", primary.dir.path().display(), primary.port);
        let slot = format!("--slot=standby_{}", self.port);
        let arguments =
            ["-d", &source, &slot, "--create-slot", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
        output_of(&mut self.daemon("pg_basebackup", &arguments));
        self.flags.push("--hot_standby_feedback=on".into());
        self.start_again();
    }

    fn start_as_replica(&mut self, source: &Self) {
        self.initialize();
        self.flags.extend([
            format!("--server-id={}", self.port),
            "--log-slave-updates".into(),
            "--relay-log=relay".into(),
        ]);
        self.start_again();
        let port = source.port;
        let user = Self::USER;
        let password = Self::PASSWORD;
        let change = if self.engine == Engine::MariaDb {
            format!(
                "CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT={port}, MASTER_USER='{user}', \
                 MASTER_PASSWORD='{password}', MASTER_USE_GTID=slave_pos"
            )
        } else {
            let by_gtid = source.sql("", "SELECT @@gtid_mode = 'ON'");
            format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT={port}, SOURCE_USER='{user}', \
                 SOURCE_PASSWORD='{password}', GET_SOURCE_PUBLIC_KEY=1, SOURCE_AUTO_POSITION={by_gtid}"
            )
        };
        self.sql("", &format!("{change}; START REPLICA"));
    }

    /// Returns once this standby has applied all that `primary` has committed.
    pub fn catch_up_with(&self, primary: &Self) {
        let has_it = if self.engine == Engine::Postgres {
            let end = primary.sql("", "SELECT pg_current_wal_flush_lsn()");
            format!("SELECT (pg_last_wal_replay_lsn() >= '{end}')::int")
        } else {
            let (status, wait) = match self.engine {
                Engine::MySql => ("SHOW BINARY LOG STATUS", "SOURCE_POS_WAIT"),
                _ => ("SHOW MASTER STATUS", "MASTER_POS_WAIT"),
            };
            let status = primary.sql("", status);
            let end: Vec<_> = status.split('\t').collect();
            format!("SELECT {wait}('{}', {}, 1) >= 0", end[0], end[1])
        };
        wait_until("the standby to catch up", || self.sql("", &has_it) == "1");
    }

    /// From here on, this standby lacks what its primary commits.
    pub fn stop_replicating(&self) {
        if self.engine == Engine::Postgres {
            self.sql("", "ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf();");
            wait_until("the WAL receiver to end", || self.sql("", "SELECT count(*) FROM pg_stat_wal_receiver") == "0");
        } else {
            self.sql("", "STOP REPLICA");
        }
    }

    /// Makes this standby a primary.
    pub fn promote(&self) {
        if self.engine == Engine::Postgres {
            assert_eq!(self.sql("", "SELECT pg_promote()"), "t");
        } else {
            self.sql("", "STOP REPLICA; RESET REPLICA ALL");
        }
    }
}
