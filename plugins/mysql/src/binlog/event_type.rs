//! The type codes of binlog events. Those from 160 up are MariaDB's.

pub const QUERY: u8 = 2;
pub const ROTATE: u8 = 4;
pub const FORMAT_DESCRIPTION: u8 = 15;
pub const XID: u8 = 16;
pub const EXECUTE_LOAD_QUERY: u8 = 18;
pub const TABLE_MAP: u8 = 19;
pub const WRITE_ROWS_V1: u8 = 23;
pub const UPDATE_ROWS_V1: u8 = 24;
pub const DELETE_ROWS_V1: u8 = 25;
pub const INCIDENT: u8 = 26;
pub const HEARTBEAT: u8 = 27;
pub const ROWS_QUERY: u8 = 29;
pub const WRITE_ROWS: u8 = 30;
pub const UPDATE_ROWS: u8 = 31;
pub const DELETE_ROWS: u8 = 32;
pub const GTID: u8 = 33;
pub const ANONYMOUS_GTID: u8 = 34;
pub const PREVIOUS_GTIDS: u8 = 35;
pub const XA_PREPARE: u8 = 38;
pub const PARTIAL_UPDATE_ROWS: u8 = 39;
pub const TRANSACTION_PAYLOAD: u8 = 40;
pub const HEARTBEAT_V2: u8 = 41;
pub const TAGGED_GTID: u8 = 42;
pub const ANNOTATE_ROWS: u8 = 160;
pub const MARIADB_GTID: u8 = 162;
pub const COMPRESSED_QUERY: u8 = 165;
pub const COMPRESSED_WRITE_ROWS: u8 = 166;
pub const COMPRESSED_UPDATE_ROWS: u8 = 167;
pub const COMPRESSED_DELETE_ROWS: u8 = 168;

/// The other known types, which change no row and no table: session variables, loaded files, checkpoints and the like.
pub const WITHOUT_EFFECT: [u8; 15] = [3, ROTATE, 5, 9, 11, 13, 14, FORMAT_DESCRIPTION, 17, 28, 36, 37, 161, 163, 164];
