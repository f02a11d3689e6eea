//! The event that logs a statement, with the variables of its session.

use bytes::Bytes;

use super::connection::inflate;
use super::event_type;
use crate::wire::{Input, Parsed};

pub struct QueryEvent {
    pub thread: u32,
    /// When the statement began, in seconds since 1970.
    pub seconds: u32,
    /// The statement is in the client's character set.
    pub sql: Bytes,
    pub database: Bytes,
    status: Bytes,
}

#[derive(Default)]
pub struct SessionVariables {
    pub sql_mode: u64,
    pub client_collation: u16,
    pub server_collation: u16,
    pub time_zone: Option<String>,
    /// The fraction of the second in which the statement began. It is logged only if the statement has used it.
    pub micros: u32,
}

impl QueryEvent {
    pub fn parse(kind: u8, seconds: u32, body: &Bytes) -> Parsed<Self> {
        /// The bytes in which an event for LOAD DATA names its file.
        const LOAD_FIELD_BYTES: usize = 13;
        let mut input = Input(body);
        let thread = input.number(4)? as u32;
        let _duration = input.take(4)?;
        let database_len = input.byte()?;
        let _error = input.take(2)?;
        let status_len = input.number(2)?;
        if kind == event_type::EXECUTE_LOAD_QUERY {
            input.take(LOAD_FIELD_BYTES)?;
        }
        let status = input.take(status_len as usize)?;
        let database = input.take(database_len.into())?;
        let _terminator = input.byte()?;
        let sql = if kind == event_type::COMPRESSED_QUERY { inflate(input.0)?.into() } else { body.slice_ref(input.0) };
        Ok(Self { thread, seconds, sql, database: body.slice_ref(database), status: body.slice_ref(status) })
    }

    /// Reads up to the first variable that it does not know. Those that matter come before any other.
    pub fn variables(&self) -> Parsed<SessionVariables> {
        const FLAGS: u8 = 0;
        const SQL_MODE: u8 = 1;
        const AUTO_INCREMENT: u8 = 3;
        const CHARSETS: u8 = 4;
        const TIME_ZONE: u8 = 5;
        const CATALOG: u8 = 6;
        const LOCALE: u8 = 7;
        const DATABASE_CHARSET: u8 = 8;
        const INVOKER: u8 = 11;
        const UPDATED_DATABASES: u8 = 12;
        const MICROS: u8 = 13;
        const MARIADB_MICROS: u8 = 128;
        /// This count of databases says that their names are left out.
        const TOO_MANY_DATABASES: u8 = 254;
        let mut input = Input(&self.status);
        let mut variables = SessionVariables::default();
        loop {
            match input.byte() {
                Ok(FLAGS | AUTO_INCREMENT) => {
                    input.take(4)?;
                }
                Ok(SQL_MODE) => variables.sql_mode = input.number(8)?,
                Ok(CHARSETS) => {
                    variables.client_collation = input.number(2)? as u16;
                    let _connection_collation = input.take(2)?;
                    variables.server_collation = input.number(2)? as u16;
                }
                Ok(TIME_ZONE) => variables.time_zone = Some(String::from_utf8_lossy(input.counted(1)?).into()),
                Ok(CATALOG) => {
                    input.counted(1)?;
                }
                Ok(LOCALE | DATABASE_CHARSET) => {
                    input.take(2)?;
                }
                Ok(INVOKER) => {
                    let _user = input.counted(1)?;
                    let _host = input.counted(1)?;
                }
                Ok(UPDATED_DATABASES) => {
                    for _ in 0..input.byte()? % TOO_MANY_DATABASES {
                        while input.byte()? != 0 {}
                    }
                }
                Ok(MICROS | MARIADB_MICROS) => variables.micros = input.number(3)? as u32,
                _ => return Ok(variables),
            }
        }
    }
}
