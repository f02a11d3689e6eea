//! Change capture from MySQL and MariaDB.

mod acceptance;
pub mod comparison;
mod crashes;
mod ddl;
mod logins;
mod positions;
mod refusals;
mod snapshots;
mod values;
