//! The connectors that poll through ODBC: Db2, and the trigger engine.

mod anywhere;
mod db2;
mod keys;
mod sessions;
mod site;
mod triggers;

pub use site::{DRIVER, Kind, Site, db2_driver};
