//! SQL on hosts that the connector's config grants, through the worker's ODBC drivers.

use std::time::Duration;

pub use ferrule_model::odbc::{Datum, Dialect, Fault, Form, OdbcError, Target, TlsMode};

use super::{backend, millis};

type OdbcResult<T> = Result<T, OdbcError>;

/// It has one open query at most, which any call but `fetch` closes. After an outage it is of no further use.
pub struct Session {
    inner: backend::Session,
    timeout_ms: u32,
    /// Of the open query's rows.
    width: usize,
}

fn each_into<A: Clone + Into<B>, B>(items: &[A]) -> Vec<B> {
    items.iter().cloned().map(Into::into).collect()
}

impl Session {
    /// `timeout` is for each later call.
    pub fn connect(target: Target, login_timeout: Duration, timeout: Duration) -> OdbcResult<Self> {
        Ok(Self {
            inner: backend::Session::connect(&target.into(), millis(login_timeout))?,
            timeout_ms: millis(timeout),
            width: 1,
        })
    }

    /// Each `?` takes a parameter. Returns how many rows were changed.
    pub fn execute(&mut self, sql: &str, parameters: &[Datum]) -> OdbcResult<u64> {
        self.inner.execute(sql, &each_into(parameters), self.timeout_ms).map_err(Into::into)
    }

    pub fn query(&mut self, sql: &str, parameters: &[Datum], columns: &[Form]) -> OdbcResult<()> {
        self.width = columns.len();
        self.inner.query(sql, &each_into(parameters), &each_into(columns), self.timeout_ms).map_err(Into::into)
    }

    /// The open query's next rows, until either limit is reached. Empty at the end.
    pub fn fetch(&mut self, max_rows: u32, max_bytes: u32) -> OdbcResult<Vec<Vec<Datum>>> {
        let mut values = self.inner.fetch(max_rows, max_bytes, self.timeout_ms)?.into_iter().map(Into::into);
        Ok((0..values.len() / self.width.max(1)).map(|_| values.by_ref().take(self.width).collect()).collect())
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
