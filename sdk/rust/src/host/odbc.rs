//! SQL on hosts that the connector's config grants, through the worker's ODBC drivers.

use std::time::Duration;

pub use ferrule_model::odbc::{Datum, Dialect, Fault, Form, OdbcError, Target, TlsMode};

use super::backend;
use super::types::millis;

type OdbcResult<T> = Result<T, OdbcError>;

/// A session has at most one open query, which any call but `fetch` closes. An outage closes the session.
pub struct Session {
    inner: backend::Session,
    timeout_ms: u32,
    /// The number of columns in the open query.
    column_count: usize,
}

fn convert_all<A: Clone + Into<B>, B>(items: &[A]) -> Vec<B> {
    items.iter().cloned().map(Into::into).collect()
}

impl Session {
    /// `timeout` applies to each later call.
    pub fn connect(target: Target, login_timeout: Duration, timeout: Duration) -> OdbcResult<Self> {
        Ok(Self {
            inner: backend::Session::connect(&target.into(), millis(login_timeout))?,
            timeout_ms: millis(timeout),
            column_count: 1,
        })
    }

    /// Each `?` takes a parameter. Returns how many rows were changed.
    pub fn execute(&mut self, sql: &str, parameters: &[Datum]) -> OdbcResult<u64> {
        self.inner.execute(sql, &convert_all(parameters), self.timeout_ms).map_err(Into::into)
    }

    pub fn query(&mut self, sql: &str, parameters: &[Datum], columns: &[Form]) -> OdbcResult<()> {
        self.column_count = columns.len();
        self.inner.query(sql, &convert_all(parameters), &convert_all(columns), self.timeout_ms).map_err(Into::into)
    }

    /// Returns the open query's next rows, until either limit is reached. After the last row it returns none.
    pub fn fetch(&mut self, max_rows: u32, max_bytes: u32) -> OdbcResult<Vec<Vec<Datum>>> {
        let mut values = self.inner.fetch(max_rows, max_bytes, self.timeout_ms)?.into_iter().map(Into::into);
        let row_count = values.len() / self.column_count.max(1);
        Ok((0..row_count).map(|_| values.by_ref().take(self.column_count).collect()).collect())
    }

    pub fn begin(&mut self) -> OdbcResult<()> {
        self.inner.begin(self.timeout_ms).map_err(Into::into)
    }

    pub fn commit(&mut self) -> OdbcResult<()> {
        self.inner.end(true, self.timeout_ms).map_err(Into::into)
    }

    pub fn roll_back(&mut self) -> OdbcResult<()> {
        self.inner.end(false, self.timeout_ms).map_err(Into::into)
    }
}
