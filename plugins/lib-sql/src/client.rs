//! What the clients of all databases can do.

use crate::error::SqlResult;

pub type Row = Vec<Option<String>>;

pub struct Statement<'a> {
    pub sql: String,
    /// The statement's parameters, each a `text[]`. Only PostgreSQL takes any.
    pub arrays: Vec<Vec<Option<&'a str>>>,
}

impl From<String> for Statement<'_> {
    fn from(sql: String) -> Self {
        Self { sql, arrays: Vec::new() }
    }
}

/// One connection. It cannot be used again after an outage or a protocol error.
pub trait Client {
    fn query(&mut self, sql: &str) -> SqlResult<Vec<Row>>;

    /// Runs the statements in order, up to the first that fails, and returns how many rows the last one matched.
    /// The error for a refused row has none of its values.
    fn execute(&mut self, statements: &[Statement<'_>]) -> SqlResult<u64>;

    /// Runs the statements before any later ones. A client may hold them until then, which saves a round trip.
    /// Their error may then come from that later call.
    fn execute_with_next(&mut self, statements: &[Statement<'_>]) -> SqlResult<()> {
        self.execute(statements).map(drop)
    }

    /// Returns the first `N` columns of each row. A null or missing value is empty.
    fn rows<const N: usize>(&mut self, sql: &str) -> SqlResult<Vec<[String; N]>>
    where
        Self: Sized,
    {
        let first = |mut row: Row| std::array::from_fn(|at| row.get_mut(at).and_then(Option::take).unwrap_or_default());
        Ok(self.query(sql)?.into_iter().map(first).collect())
    }

    /// Returns the first value of the last row. It is empty if it is null, or if there is no row.
    fn value(&mut self, sql: &str) -> SqlResult<String> {
        Ok(self.query(sql)?.pop().and_then(|row| row.into_iter().next()?).unwrap_or_default())
    }

    /// Executes one statement without parameters.
    fn run(&mut self, sql: &str) -> SqlResult<u64> {
        self.execute(&[sql.to_owned().into()])
    }
}
