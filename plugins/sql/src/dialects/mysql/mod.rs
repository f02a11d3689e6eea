//! MySQL and MariaDB.

mod catalogue;
mod comparisons;
mod json_text;
mod statements;
mod types;
mod values;

use ferrule_lib_sql::{Client, MySqlQuoting, Quoting, SqlResult};

use crate::dialect::{Dialect, MAX_IDLE_TRANSACTION_SECONDS};

const MAX_NAME_CHARACTERS: usize = 64;

pub struct MySql;

impl Quoting for MySql {
    fn identifier(&self, name: &str) -> String {
        MySqlQuoting.identifier(name)
    }

    fn literal(&self, text: &str) -> String {
        MySqlQuoting.literal(text)
    }
}

impl Dialect for MySql {
    fn truncate_name<'a>(&self, name: &'a str) -> &'a str {
        name.char_indices().nth(MAX_NAME_CHARACTERS).map_or(name, |(end, _)| &name[..end])
    }

    fn lowercases_unquoted_names(&self) -> bool {
        false
    }

    fn ignores_case_of_columns(&self) -> bool {
        true
    }

    fn table_identity(&self, name: &str) -> String {
        format!("IF(@@lower_case_table_names, LOWER({0}), {0})", self.literal(name))
    }

    /// Under other modes MySQL would store null for empty text, read a label differently, or store a new number for a zero.
    fn session_setup(&self, is_strict: bool) -> Option<String> {
        Some(format!(
            "SET sql_mode = CONCAT(REPLACE(REPLACE(@@sql_mode, 'EMPTY_STRING_IS_NULL', ''), \
             'NO_BACKSLASH_ESCAPES', ''), IF({is_strict}, ',NO_AUTO_VALUE_ON_ZERO', ''))"
        ))
    }

    /// MySQL has only a limit for idle sessions, so it is lowered while the transaction lasts.
    fn begin(&self, client: &mut dyn Client) -> SqlResult<()> {
        client.run(&format!("SET wait_timeout = {MAX_IDLE_TRANSACTION_SECONDS}"))?;
        client.run("BEGIN").map(drop)
    }

    fn end_transaction(&self, client: &mut dyn Client, statement: &str) -> SqlResult<()> {
        client.run(statement)?;
        client.run("SET wait_timeout = DEFAULT").map(drop)
    }

    fn is_true(&self, value: &str) -> bool {
        value == "1"
    }
}
