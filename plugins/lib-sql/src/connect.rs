//! Opens a client for an endpoint.

use crate::client::Client;
use crate::endpoint::{Endpoint, Protocol};
use crate::error::{Fault, SqlError, SqlResult};
use crate::mysql::{self, MySqlClient};
use crate::postgres::{self, PostgresClient};
use crate::stream::Stream;

impl Endpoint {
    /// Connects to the first host, for a caller that needs more of the protocol than `Client` has.
    pub fn connect_to_mysql(&self) -> SqlResult<MySqlClient> {
        mysql::open(Stream::connect(&self.hosts[0], self.timeouts)?, self)
    }

    /// Connects to the first host, for a caller that needs more of the protocol than `Client` has.
    pub fn connect_to_postgres(&self) -> SqlResult<PostgresClient> {
        postgres::open(Stream::connect(&self.hosts[0], self.timeouts)?, self)
    }

    /// Tries each host in turn. The one that answers goes last, so that another is tried first after a failover.
    ///
    /// This is for sinks, which report no phases of their own: the client reports a long wait as the task's phase.
    pub fn connect(&mut self) -> SqlResult<Box<dyn Client>> {
        let mut attempts = self.hosts.len();
        loop {
            let connected = self.connect_to_first_host();
            self.hosts.rotate_left(1);
            attempts -= 1;
            match connected {
                Err(SqlError { fault: Fault::Outage, .. }) if attempts > 0 => {}
                outcome => return outcome,
            }
        }
    }

    fn connect_to_first_host(&self) -> SqlResult<Box<dyn Client>> {
        let stream = Stream::connect(&self.hosts[0], self.timeouts)?.reporting_waits();
        Ok(match self.protocol {
            Protocol::Postgres => Box::new(postgres::open(stream, self)?),
            Protocol::MySql => Box::new(mysql::open(stream, self)?),
        })
    }
}
