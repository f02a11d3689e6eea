//! Confluent's JDBC source, for PostgreSQL, MySQL and MariaDB.
//!
//! A poll of a table first finds its highest cursor. It then waits for the transactions that are open, since they may yet
//! commit rows below that, and only then reads up to it.

mod columns;
mod connector;
mod cursor;
mod database;
mod mysql;
mod postgres;
mod reading;
mod settings;
mod tables;
mod task;
mod times;
mod waiting;

ferrule_sdk::export!(source task::JdbcSource);
