//! The databases that the sinks write to.

mod mysql;
mod postgres;

use ferrule_lib_sql::{Endpoint, Protocol};

use crate::dialect::Dialect;

pub fn of(endpoint: &Endpoint) -> &'static dyn Dialect {
    match endpoint.protocol {
        Protocol::Postgres => &postgres::Postgres,
        Protocol::MySql => &mysql::MySql,
    }
}
