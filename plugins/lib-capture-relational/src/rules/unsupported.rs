//! Refuses the filters that would match nothing, and so would let through what they were meant to hide.

use ferrule_lib_capture_driver::split_patterns;
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

use super::masks::is_mask_key;

/// Filters that only some databases have. Each comes with the filter that the others have in its place.
const FILTERS: [(&str, &str); 4] = [
    ("database.include.list", "schema.include.list"),
    ("database.exclude.list", "schema.exclude.list"),
    ("collection.include.list", "table.include.list"),
    ("collection.exclude.list", "table.exclude.list"),
];

pub(super) fn check(connector: &str, config: &Config) -> Result<(), Problem> {
    check_filters(connector, config)?;
    check_qualified(config)
}

fn check_filters(connector: &str, config: &Config) -> Result<(), Problem> {
    let has_databases = matches!(connector, "mysql" | "mariadb");
    for (foreign, own) in FILTERS {
        let (foreign, own) = if has_databases && own.starts_with("schema.") { (own, foreign) } else { (foreign, own) };
        // Many configs list the one database that they connect to, which filters nothing.
        let is_harmless =
            foreign == "database.include.list" && config.given(foreign) == config.given("database.dbname");
        if config.given(foreign).is_some() && !is_harmless {
            return Err(Problem::new(foreign, format!("{foreign} has no effect in this connector. Use {own}")));
        }
    }
    Ok(())
}

/// A name without its schema or table matches nothing, so the data that it was meant to hide would be sent.
fn check_qualified(config: &Config) -> Result<(), Problem> {
    for (key, list) in config.settings().iter().filter(|_| config.is_strict()) {
        let form = match key.as_str() {
            "table.exclude.list" => "SCHEMA.TABLE",
            "column.exclude.list" => "SCHEMA.TABLE.COLUMN",
            _ if is_mask_key(key) => "SCHEMA.TABLE.COLUMN",
            _ => continue,
        };
        let is_short = |item: &&str| {
            let is_literal =
                item.replace("\\.", ".").chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
            is_literal && item.matches('.').count() < form.matches('.').count()
        };
        if let Some(item) = split_patterns(list).find(is_short) {
            let remedy = format!("{item} matches nothing. Write it as {form}, with the database for SCHEMA on MySQL");
            return Err(Problem::new(key, remedy));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(connector: &str, settings: &[(&str, &str)]) -> Option<String> {
        let settings = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        check(connector, &Config::new(&[], settings).unwrap()).err().map(|problem| problem.key)
    }

    #[test]
    fn a_name_that_can_match_nothing_is_refused() {
        let is_refused = |key, list| refused("mysql", &[(key, list)]).is_some();
        assert!(is_refused("table.exclude.list", "a.b, c") && is_refused("column.mask.with.3.chars", r"t\.ssn"));
        assert!(!is_refused("table.exclude.list", "a.b") && !is_refused("column.exclude.list", ".*ssn, a.b.c"));
    }

    #[test]
    fn a_filter_of_another_database_is_refused() {
        assert_eq!(refused("mysql", &[("schema.exclude.list", "x")]).unwrap(), "schema.exclude.list");
        assert_eq!(refused("postgresql", &[("database.exclude.list", "x")]).unwrap(), "database.exclude.list");
        assert_eq!(refused("mysql", &[("database.exclude.list", "x")]), None);
        assert_eq!(refused("postgresql", &[("database.include.list", "x"), ("database.dbname", "x")]), None);
    }
}
