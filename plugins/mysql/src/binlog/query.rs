//! The event that logs a statement, with the variables of its session.

use bytes::Bytes;

use super::connection::inflate;
use super::event_type;
use crate::wire::{Input, Parsed};

pub struct QueryEvent {
    pub thread: u32,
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
}

impl QueryEvent {
    pub fn parse(kind: u8, body: &Bytes) -> Parsed<Self> {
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
        Ok(Self { thread, sql, database: body.slice_ref(database), status: body.slice_ref(status) })
    }

    /// Reads up to the first variable that it does not know. Those that matter come before any other.
    pub fn variables(&self) -> Parsed<SessionVariables> {
        const FLAGS: u8 = 0;
        const SQL_MODE: u8 = 1;
        const AUTO_INCREMENT: u8 = 3;
        const CHARSETS: u8 = 4;
        const TIME_ZONE: u8 = 5;
        const CATALOG: u8 = 6;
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
                _ => return Ok(variables),
            }
        }
    }
}
