//! Lists of regular expressions. Each must match a whole name, in any letter case.

use fancy_regex::Regex;
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

#[derive(Clone, Default)]
pub struct Patterns(Vec<Regex>);

/// Splits a list at its commas, but not at an escaped one or one in a repetition such as `{1,3}`.
pub fn split_patterns(list: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    let mut is_in_braces = false;
    let items = list.split(move |character| {
        let was_escaped = is_escaped;
        is_escaped = character == '\\' && !was_escaped;
        is_in_braces = (character == '{' && !was_escaped) || (is_in_braces && character != '}');
        character == ',' && !was_escaped && !is_in_braces
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

impl Patterns {
    pub fn new(key: &str, items: impl Iterator<Item = impl AsRef<str>>) -> Result<Self, Problem> {
        let compile = |item: &str| {
            Regex::new(&format!("(?i)^(?:{item})$"))
                .map_err(|error| Problem::invalid(key, item, format!("Not a regular expression: {error}")))
        };
        items.map(|item| compile(item.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    pub fn read(config: &Config, key: &str) -> Result<Self, Problem> {
        Self::new(key, split_patterns(config.given(key).unwrap_or_default()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The index of the first pattern that matches.
    pub fn position(&self, name: &str) -> Option<usize> {
        // If a pattern gives up, it is safe neither to include the name nor to exclude it.
        self.0
            .iter()
            .position(|pattern| pattern.is_match(name).expect("a pattern needs too much backtracking. Simplify it"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.position(name).is_some()
    }
}

/// An include list or an exclude list.
pub struct Filter {
    include: Patterns,
    exclude: Patterns,
}

impl Filter {
    pub fn read(config: &Config, include: &str, exclude: &str) -> Result<Self, Problem> {
        let filter = Self { include: Patterns::read(config, include)?, exclude: Patterns::read(config, exclude)? };
        if !filter.include.is_empty() && !filter.exclude.is_empty() {
            return Err(Problem::new(exclude, format!("Set only one of {include} and {exclude}")));
        }
        Ok(filter)
    }

    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn keeps(&self, name: &str) -> bool {
        self.rank(name).is_some()
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.exclude.matches(name)
    }

    /// Whether something with several names is kept: the include list must have one of them, and the exclude list none.
    pub fn keeps_under(&self, names: &[String]) -> bool {
        let is_kept = |name: &String| self.keeps(name);
        if self.include.is_empty() { names.iter().all(is_kept) } else { names.iter().any(is_kept) }
    }

    /// The name's index in the include list, or `None` if it is not kept.
    pub fn rank(&self, name: &str) -> Option<usize> {
        if self.include.is_empty() { (!self.exclude.matches(name)).then_some(0) } else { self.include.position(name) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_takes_what_java_users_write() {
        let patterns =
            Patterns::new("key", split_patterns(" shop\\.t\\d{1,2} ,\n shop.(?!tmp_).*_log, a\\,b,")).unwrap();
        let found =
            ["SHOP.t12", "shop.t123", "shop.sale_log", "shop.tmp_log", "a,b"].map(|name| patterns.position(name));
        assert_eq!(found, [Some(0), None, Some(1), None, Some(2)]);
    }
}
