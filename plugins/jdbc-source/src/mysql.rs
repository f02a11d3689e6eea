//! MySQL and MariaDB.

use std::collections::BTreeSet;

use ferrule_lib_sql::{Client, Endpoint, Fault, MySqlClient, MySqlQuoting, Quoting, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::io::ParseBuf;
use mysql_common::packets;

use crate::columns::{Column, Kind};
use crate::database::{Database, Next, Row, TableName, Work, cut_short, first_values, table_names};

const COM_QUERY: u8 = 3;
const NULL: u8 = 0xfb;
const EOF: u8 = 0xfe;
const BINARY: u16 = 63;
/// A task that is held back leaves its rows unread, for longer than the server would wait by default.
const SESSION: &str = "SET net_write_timeout = 3600, SESSION sql_select_limit = DEFAULT";
const TABLES: &str = "SELECT table_schema, table_name, IF(table_type LIKE '%VIEW', 'VIEW', 'TABLE') \
    FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type <> 'SEQUENCE' ORDER BY 2";

struct MySql(MySqlClient);

pub fn connect(endpoint: &Endpoint) -> SqlResult<Box<dyn Database>> {
    let mut client = endpoint.connect_to_mysql()?;
    client.run(SESSION)?;
    Ok(Box::new(MySql(client)))
}

fn column(described: &packets::Column) -> Column {
    use ColumnType as Type;
    let is_unsigned = described.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let integer = |bits: u8| Kind::Integer(if is_unsigned { bits * 2 } else { bits });
    let kind = match described.column_type() {
        Type::MYSQL_TYPE_TINY => integer(8),
        Type::MYSQL_TYPE_SHORT => integer(16),
        Type::MYSQL_TYPE_INT24 => Kind::Integer(32),
        Type::MYSQL_TYPE_LONG => integer(32),
        Type::MYSQL_TYPE_LONGLONG => Kind::Integer(64),
        Type::MYSQL_TYPE_FLOAT => Kind::ShortenedFloat,
        Type::MYSQL_TYPE_DOUBLE => Kind::Float64,
        Type::MYSQL_TYPE_DECIMAL | Type::MYSQL_TYPE_NEWDECIMAL => {
            let scale = i32::from(described.decimals());
            // The length counts the sign and the point.
            Kind::Decimal {
                precision: described.column_length() as i32 - i32::from(!is_unsigned) - i32::from(scale > 0),
                scale,
            }
        }
        Type::MYSQL_TYPE_BIT if described.column_length() == 1 => Kind::Bit,
        Type::MYSQL_TYPE_DATE => Kind::Date,
        Type::MYSQL_TYPE_YEAR => Kind::Year,
        Type::MYSQL_TYPE_TIME => Kind::Time,
        Type::MYSQL_TYPE_DATETIME => Kind::LocalTimestamp,
        Type::MYSQL_TYPE_TIMESTAMP => Kind::Instant,
        Type::MYSQL_TYPE_JSON => Kind::Text,
        _ if described.character_set() == BINARY => Kind::Bytes,
        _ => Kind::Text,
    };
    Column {
        name: described.name_str().into(),
        kind,
        is_optional: !described.flags().contains(ColumnFlags::NOT_NULL_FLAG),
        is_generated_id: described.flags().contains(ColumnFlags::AUTO_INCREMENT_FLAG),
    }
}

impl MySql {
    fn send_query(&mut self, sql: &str) -> SqlResult<Vec<Column>> {
        self.0.send(COM_QUERY, sql.as_bytes())?;
        if self.0.read()?.first() == Some(&0) {
            return Err(SqlError::fatal("the query has no result"));
        }
        self.0.read_until_eof()?.iter().map(|packet| Ok(column(&ParseBuf(packet).parse(())?))).collect()
    }

    /// The server renews this list only after a tenth of a second in which nobody has read it. It is fresh if it shows
    /// this very query.
    fn transactions(&mut self) -> SqlResult<Option<BTreeSet<String>>> {
        let mark = runtime::monotonic().as_nanos();
        self.0.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
        let sql = format!(
            "SELECT IF(trx_mysql_thread_id = CONNECTION_ID(), IF(trx_query LIKE '%{mark}%', 'fresh', NULL), \
             CONCAT(trx_mysql_thread_id, ' ', trx_started)) FROM information_schema.innodb_trx"
        );
        let listed: SqlResult<BTreeSet<_>> = first_values(&mut self.0, &sql);
        self.0.run("COMMIT")?;
        let mut listed = listed?;
        Ok(listed.remove("fresh").then_some(listed))
    }
}

impl Database for MySql {
    fn client(&mut self) -> &mut dyn Client {
        &mut self.0
    }

    fn quoting(&self) -> &'static dyn Quoting {
        &MySqlQuoting
    }

    fn tables(&mut self) -> SqlResult<Vec<TableName>> {
        self.0.rows(TABLES).map(table_names)
    }

    fn describe(&mut self, sql: &str) -> SqlResult<Vec<Column>> {
        let columns = self.send_query(sql)?;
        self.0.read_until_eof()?;
        Ok(columns)
    }

    fn start(&mut self, sql: &str) -> SqlResult<()> {
        self.send_query(sql).map(drop)
    }

    fn next_row(&mut self, row: &mut Row, wait: Duration) -> SqlResult<Next> {
        row.bytes = match self.0.try_read(wait)? {
            None => return Ok(Next::Later),
            Some(end) if end.first() == Some(&EOF) && end.len() < 9 => return Ok(Next::End),
            Some(packet) => packet,
        };
        row.cells.clear();
        let mut rest = ParseBuf(&row.bytes);
        while let Some(&first) = rest.0.first() {
            if first == NULL {
                rest.skip(1);
                row.cells.push(None);
            } else {
                let len = rest.checked_eat_lenenc_str().ok_or_else(cut_short)?.len();
                let end = row.bytes.len() - rest.len();
                row.cells.push(Some(end - len..end));
            }
        }
        Ok(Next::Row)
    }

    fn clock(&mut self) -> SqlResult<i64> {
        self.0.value("SELECT UNIX_TIMESTAMP()")?.parse().map_err(SqlError::protocol)
    }

    fn open_work(&mut self, work: Work) -> SqlResult<Option<BTreeSet<String>>> {
        let Work::Statements(age) = work else {
            return match self.transactions() {
                // Validation has warned of this.
                Err(SqlError { fault: Fault::Denied, .. }) => Ok(Some(BTreeSet::new())),
                listed => listed,
            };
        };
        let sql = format!(
            "SELECT id FROM information_schema.processlist WHERE command IN ('Query', 'Execute') AND id <> CONNECTION_ID() \
             AND user <> 'system user' AND time >= {}",
            age.as_secs()
        );
        first_values(&mut self.0, &sql).map(Some)
    }

    fn blind_spots(&mut self, _: bool) -> SqlResult<Vec<String>> {
        let mut reasons = Vec::new();
        match self.transactions() {
            Err(SqlError { fault: Fault::Denied, .. }) => {
                reasons.push("the user may not see open transactions. Grant it PROCESS".into())
            }
            other => drop(other?),
        }
        if !matches!(self.0.value("SELECT @@read_only")?.as_str(), "0" | "OFF") {
            reasons.push("the server is read-only, and a replica does not show its source's open transactions".into());
        }
        Ok(reasons)
    }
}
