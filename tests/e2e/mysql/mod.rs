//! Change capture from MySQL and MariaDB.

mod acceptance;
pub mod comparison;
mod crashes;
mod ddl;
mod failover;
mod foreign_keys;
mod hidden;
mod logins;
mod positions;
mod refusals;
mod schemas;
mod unlogged;
mod values;
