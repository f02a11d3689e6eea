//! How the databases differ in the SQL and the settings of this crate.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_sql::{MySqlQuoting, PostgresQuoting, Protocol, Quoting};
use ferrule_sdk::prelude::*;

pub trait Dialect {
    fn protocol(&self) -> Protocol;

    fn quoting(&self) -> &dyn Quoting;

    /// The keys that set up TLS, as an error lists them.
    fn tls_keys(&self) -> &'static str;

    /// The database to connect to. `None` if one connection sees all of them.
    fn database<'a>(&self, config: &'a Config) -> Option<&'a str>;

    /// A condition that compares the columns of a key with values, in a form that uses the key's index.
    /// `operator` is `>` or `<=`.
    fn compare_keys(&self, columns: &[String], operator: &str, values: &[String]) -> String;
}

pub struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn protocol(&self) -> Protocol {
        Protocol::Postgres
    }

    fn quoting(&self) -> &dyn Quoting {
        &PostgresQuoting
    }

    fn tls_keys(&self) -> &'static str {
        "database.sslmode, database.sslrootcert, database.sslcert and database.sslkey"
    }

    fn database<'a>(&self, config: &'a Config) -> Option<&'a str> {
        config.given("database.dbname")
    }

    fn compare_keys(&self, columns: &[String], operator: &str, values: &[String]) -> String {
        format!("({}) {operator} ({})", columns.join(", "), values.join(", "))
    }
}

/// The dialect of MySQL and MariaDB.
pub struct MySqlDialect;

impl Dialect for MySqlDialect {
    fn protocol(&self) -> Protocol {
        Protocol::MySql
    }

    fn quoting(&self) -> &dyn Quoting {
        &MySqlQuoting
    }

    fn tls_keys(&self) -> &'static str {
        "database.ssl.mode, database.ssl.truststore and database.ssl.keystore"
    }

    fn database<'a>(&self, _: &'a Config) -> Option<&'a str> {
        None
    }

    /// MySQL uses no index for a comparison of rows, so this compares one column at a time.
    fn compare_keys(&self, columns: &[String], operator: &str, values: &[String]) -> String {
        let strict_operator = operator.trim_end_matches('=');
        let mut condition = String::new();
        for (column, value) in columns.iter().zip(values).rev() {
            condition = if condition.is_empty() {
                format!("({column} {operator} {value})")
            } else {
                format!("({column} {strict_operator} {value} OR {column} = {value} AND {condition})")
            };
        }
        condition
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_column_of_a_key_may_equal_its_bound() {
        let compare =
            |dialect: &dyn Dialect| dialect.compare_keys(&["a".into(), "b".into()], "<=", &["1".into(), "2".into()]);
        assert_eq!(compare(&PostgresDialect), "(a, b) <= (1, 2)");
        assert_eq!(compare(&MySqlDialect), "(a < 1 OR a = 1 AND (b <= 2))");
    }
}
