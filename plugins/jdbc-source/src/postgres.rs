//! PostgreSQL.

use std::collections::BTreeSet;

use ferrule_lib_sql::{Client, Endpoint, PostgresClient, PostgresQuoting, Quoting, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use crate::columns::{Column, Kind};
use crate::database::{Database, Next, Row, TableName, Work, cut_short, first_values, table_names};

const ROW_DESCRIPTION: u8 = b'T';
const DATA_ROW: u8 = b'D';
const READY: u8 = b'Z';
/// Confluent gives this scale to a number whose column has none.
const ANY_SCALE: i32 = 127;
const SESSION: &str = "SET DateStyle = ISO; SET extra_float_digits = 3; SET bytea_output = hex";
const TABLES: &str = "SELECT nspname, relname, CASE relkind WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' \
    WHEN 'p' THEN 'PARTITIONED TABLE' ELSE 'FOREIGN TABLE' END FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
    WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1, 2";
/// Any user may read `pg_locks`. A prepared transaction has no process, and autovacuum has no user.
const LOCKS: &str = "SELECT DISTINCT virtualtransaction FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid) \
    WHERE pid IS DISTINCT FROM pg_backend_pid() AND (pid IS NULL OR usesysid IS NOT NULL AND datname = current_database())";
const CACHED_SEQUENCES: &str = "SELECT seqrelid::regclass FROM pg_sequence WHERE seqcache > 1 ORDER BY 1 LIMIT 10";

struct Postgres(PostgresClient);

pub fn connect(endpoint: &Endpoint) -> SqlResult<Box<dyn Database>> {
    let mut client = endpoint.connect_to_postgres()?;
    client.query(SESSION)?;
    Ok(Box::new(Postgres(client)))
}

#[inline]
fn take<const N: usize>(rest: &mut &[u8]) -> SqlResult<[u8; N]> {
    let (bytes, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
    *rest = after;
    Ok(*bytes)
}

fn kind(oid: u32, modifier: i32) -> Kind {
    match oid {
        16 => Kind::Boolean,
        17 => Kind::HexBytes,
        20 | 26 => Kind::Integer(64),
        21 => Kind::Integer(16),
        23 => Kind::Integer(32),
        700 => Kind::Float32,
        701 => Kind::Float64,
        1082 => Kind::Date,
        1083 | 1266 => Kind::Time,
        1114 => Kind::LocalTimestamp,
        1184 => Kind::Instant,
        1700 if modifier < 4 => Kind::Numeric { precision: 0, scale: ANY_SCALE },
        // The scale is a signed number of eleven bits.
        1700 => Kind::Numeric { precision: (modifier - 4) >> 16, scale: (modifier - 4) << 21 >> 21 },
        _ => Kind::Text,
    }
}

/// Returns the column, and its table's oid and its number there.
fn read_column(rest: &mut &[u8]) -> SqlResult<(Column, (u32, i16))> {
    let name = std::ffi::CStr::from_bytes_until_nul(rest).map_err(SqlError::protocol)?;
    *rest = &rest[name.count_bytes() + 1..];
    let origin = (u32::from_be_bytes(take(rest)?), i16::from_be_bytes(take(rest)?));
    let oid = u32::from_be_bytes(take(rest)?);
    let _size: [u8; 2] = take(rest)?;
    let modifier = i32::from_be_bytes(take(rest)?);
    let _format: [u8; 2] = take(rest)?;
    Ok((
        Column {
            name: name.to_string_lossy().into(),
            kind: kind(oid, modifier),
            is_optional: true,
            is_generated_id: false,
        },
        origin,
    ))
}

impl Database for Postgres {
    fn client(&mut self) -> &mut dyn Client {
        &mut self.0
    }

    fn quoting(&self) -> &'static dyn Quoting {
        &PostgresQuoting
    }

    fn tables(&mut self) -> SqlResult<Vec<TableName>> {
        self.0.rows(TABLES).map(table_names)
    }

    fn describe(&mut self, sql: &str) -> SqlResult<Vec<Column>> {
        self.0.send_query(sql)?;
        let mut columns = Vec::new();
        loop {
            match self.0.read()? {
                (READY, _) => break,
                (ROW_DESCRIPTION, body) => {
                    let mut rest = &body[..];
                    columns = (0..u16::from_be_bytes(take(&mut rest)?))
                        .map(|_| read_column(&mut rest))
                        .collect::<SqlResult<_>>()?;
                }
                _ => {}
            }
        }
        let tables = Vec::from_iter(BTreeSet::from_iter(
            columns.iter().map(|(_, (table, _))| table.to_string()).chain(["0".into()]),
        ))
        .join(",");
        let sql = format!(
            "SELECT attrelid || ' ' || attnum, attnotnull, pg_get_serial_sequence(attrelid::regclass::text, attname) IS NOT NULL \
             FROM pg_attribute WHERE attrelid IN ({tables}) AND attnum > 0 AND NOT attisdropped"
        );
        for [origin, is_required, is_generated] in self.0.rows(&sql)? {
            for (column, _) in columns.iter_mut().filter(|(_, (table, number))| origin == format!("{table} {number}")) {
                column.is_optional = is_required != "t";
                column.is_generated_id = is_generated == "t";
            }
        }
        Ok(columns.into_iter().map(|(column, _)| column).collect())
    }

    fn start(&mut self, sql: &str) -> SqlResult<()> {
        self.0.send_query(sql)
    }

    fn next_row(&mut self, row: &mut Row, wait: Duration) -> SqlResult<Next> {
        row.bytes = loop {
            match self.0.try_read(wait)? {
                None => return Ok(Next::Later),
                Some((READY, _)) => return Ok(Next::End),
                Some((DATA_ROW, body)) => break body,
                Some(_) => {}
            }
        };
        row.cells.clear();
        let mut rest = &row.bytes[..];
        for _ in 0..u16::from_be_bytes(take(&mut rest)?) {
            let len = usize::try_from(i32::from_be_bytes(take(&mut rest)?)).ok();
            let start = row.bytes.len() - rest.len();
            rest.split_off(..len.unwrap_or(0)).ok_or_else(cut_short)?;
            row.cells.push(len.map(|len| start..start + len));
        }
        Ok(Next::Row)
    }

    fn clock(&mut self) -> SqlResult<i64> {
        self.0.value("SELECT floor(extract(epoch FROM now()))::bigint")?.parse().map_err(SqlError::protocol)
    }

    fn open_work(&mut self, work: Work) -> SqlResult<Option<BTreeSet<String>>> {
        let condition = match work {
            // Every statement is in a transaction from its start.
            Work::Statements(_) => return Ok(Some(BTreeSet::new())),
            // `nextval` takes this lock too.
            Work::Writers => "AND mode = 'RowExclusiveLock'",
            Work::Transactions => "",
        };
        first_values(&mut self.0, &format!("{LOCKS} {condition}")).map(Some)
    }

    fn blind_spots(&mut self, uses_ids: bool) -> SqlResult<Vec<String>> {
        let mut reasons = Vec::new();
        if self.0.value("SELECT pg_is_in_recovery()")? == "t" {
            reasons.push("the server is a standby, which does not show its primary's open transactions".into());
        }
        let cached: Vec<_> = first_values(&mut self.0, CACHED_SEQUENCES)?;
        if uses_ids && !cached.is_empty() {
            reasons
                .push(format!("sessions cache ids of {}, and use them out of order. Set CACHE 1", cached.join(", ")));
        }
        Ok(reasons)
    }
}
