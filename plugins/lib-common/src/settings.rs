//! Short ways to define and read the keys of Java's connectors.

use ferrule_sdk::prelude::*;
use jiff::tz::TimeZone;

/// The first choice is the default.
pub fn choice(name: &str, choices: &[&str], about: &str) -> Key {
    Key::new(name, KeyType::String, about).default(choices[0]).one_of_ignoring_case(choices)
}

pub fn flag(name: &str, default: bool, about: &str) -> Key {
    Key::new(name, KeyType::Boolean, about).default(default)
}

pub fn text(name: &str, about: &str) -> Key {
    Key::new(name, KeyType::String, about)
}

pub fn millis(name: &str, default: u64, about: &str) -> Key {
    Key::new(name, KeyType::Long, about).default(default).at_least(0)
}

pub trait ConfigExt {
    /// Returns the trimmed value, or `None` if the key is unset or blank.
    fn given(&self, key: &str) -> Option<&str>;

    /// Whether the key has this value, in any letter case.
    fn is(&self, key: &str, value: &str) -> bool {
        self.given(key).is_some_and(|set| set.eq_ignore_ascii_case(value))
    }

    fn is_on(&self, key: &str) -> bool {
        self.is(key, "true")
    }

    /// This is true unless `errors.strict=false` asks for Connect's and Debezium's values, even where they are wrong.
    fn is_strict(&self) -> bool {
        !self.is("errors.strict", "false")
    }

    /// Returns the value of a `choice` key, in lower case.
    fn chosen(&self, key: &str) -> String {
        self.given(key).unwrap_or_default().to_ascii_lowercase()
    }

    fn duration(&self, key: &str) -> Duration {
        Duration::from_millis(self.given(key).and_then(|millis| millis.parse().ok()).unwrap_or_default())
    }
}

impl ConfigExt for Config {
    fn given(&self, key: &str) -> Option<&str> {
        self.text(key).map(str::trim).filter(|value| !value.is_empty())
    }
}

/// Refuses each setting that `is_ours` claims and that is none of `keys`, since it is probably misspelled.
pub fn unknown_settings(config: &Config, keys: &[Key], is_ours: impl Fn(&str) -> bool) -> Vec<Problem> {
    let unknown = config.settings().keys().filter(|name| is_ours(name) && keys.iter().all(|key| key.name != **name));
    let problem = |name| Problem::new(name, format!("{name} is not a setting of this sink. Correct or remove it"));
    unknown.map(problem).collect()
}

/// Without a name, the zone is UTC.
pub fn time_zone(key: &str, name: Option<&str>) -> Result<TimeZone, Problem> {
    let name = name.unwrap_or("UTC");
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    zone.map_err(|_| Problem::invalid(key, name, "Use a name such as Europe/Oslo, or an offset such as +01:00"))
}

/// Refuses a key that is set to anything but the values, or the classes with those simple names, whose behaviour is built in.
pub fn only_built_in(config: &Config, key: &str, built_in: &[&str], remedy: &str) -> Result<(), Problem> {
    let is_built_in = |value: &str| built_in.iter().any(|known| simple_name(value).eq_ignore_ascii_case(known));
    match config.given(key).filter(|value| !is_built_in(value)) {
        Some(value) => Err(Problem::invalid(key, value, remedy)),
        None => Ok(()),
    }
}

/// Returns a Java class's name without its package.
pub fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}
