//! PostgreSQL.

mod catalogue;
mod comparisons;
mod statements;
mod types;
mod values;

use ferrule_lib_sql::{Client, PostgresQuoting, Quoting, SqlResult};

use crate::dialect::{Dialect, MAX_IDLE_TRANSACTION_SECONDS};

const MAX_NAME_BYTES: usize = 63;

pub struct Postgres;

impl Quoting for Postgres {
    fn literal(&self, text: &str) -> String {
        PostgresQuoting.literal(text)
    }
}

impl Dialect for Postgres {
    fn truncate_name<'a>(&self, name: &'a str) -> &'a str {
        &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
    }

    fn lowercases_unquoted_names(&self) -> bool {
        true
    }

    fn ignores_case_of_columns(&self) -> bool {
        false
    }

    fn begin(&self, client: &mut dyn Client) -> SqlResult<()> {
        let limit = format!("SET LOCAL idle_in_transaction_session_timeout = '{MAX_IDLE_TRANSACTION_SECONDS}s'");
        client.execute_with_next(&["BEGIN".to_owned().into(), limit.into()])
    }

    fn is_true(&self, value: &str) -> bool {
        value == "t"
    }
}
