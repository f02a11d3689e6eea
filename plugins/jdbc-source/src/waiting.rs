//! Waits for the transactions that may yet commit a row below a table's highest cursor.

use std::collections::BTreeSet;

use ferrule_sdk::prelude::*;

use crate::database::{Database, Work};

/// The wait has two stages, since a statement that was running may go on as a transaction.
pub struct Wait {
    transactions: Work,
    has_statements_left: bool,
    /// The stage's work that has not ended, and when it was first listed.
    left: Option<(BTreeSet<String>, Duration)>,
    pub since: Duration,
}

impl Wait {
    pub fn new(uses_times: bool) -> Self {
        let transactions = if uses_times { Work::Transactions } else { Work::Writers };
        Self { transactions, has_statements_left: true, left: None, since: runtime::monotonic() }
    }

    pub fn is_over(&mut self, database: &mut dyn Database) -> Result<bool> {
        loop {
            let age = self.left.as_ref().map_or(Duration::ZERO, |(_, listed_at)| runtime::monotonic() - *listed_at);
            let work = if self.has_statements_left { Work::Statements(age) } else { self.transactions };
            let Some(open) = database.open_work(work)? else { return Ok(false) };
            let (left, _) = self.left.get_or_insert_with(|| (open.clone(), runtime::monotonic()));
            left.retain(|name| open.contains(name));
            if !left.is_empty() {
                return Ok(false);
            }
            self.left = None;
            if !std::mem::take(&mut self.has_statements_left) {
                return Ok(true);
            }
        }
    }
}
