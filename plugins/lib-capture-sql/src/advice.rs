//! What validation warns of in any SQL database.

use ferrule_sdk::prelude::*;

const MAX_NAMED_TABLES: usize = 20;

/// `tables` are the captured ones whose events have no key.
pub fn keyless_warning(tables: &[String]) -> Option<Problem> {
    let mut names = tables[..tables.len().min(MAX_NAMED_TABLES)].join(", ");
    if tables.len() > MAX_NAMED_TABLES {
        names += &format!(" and {} more", tables.len() - MAX_NAMED_TABLES);
    }
    let message = format!(
        "These tables have no key: {names}. A SQL sink finds their rows by all of their values, which is slow, and their \
         copies cannot be verified. Give each a primary key, or name its key in message.key.columns"
    );
    (!tables.is_empty()).then(|| Problem::new("message.key.columns", message))
}
