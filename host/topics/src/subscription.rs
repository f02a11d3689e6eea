//! Topic names, and which of them a sink reads.

use fancy_regex::Regex;

#[derive(Clone, Debug)]
pub enum Subscription {
    Names(Vec<String>),
    Pattern(Regex),
}

impl Subscription {
    pub fn matches(&self, topic: &str) -> bool {
        match self {
            Self::Names(names) => names.iter().any(|name| name == topic),
            Self::Pattern(pattern) => pattern.is_match(topic).unwrap_or_else(|error| {
                tracing::error!("the regex {pattern} cannot be tried on {topic}, and is taken not to match: {error}");
                false
            }),
        }
    }
}

/// A regex that matches only a whole name, as Java's `matches` does.
pub fn whole_name_regex(pattern: &str) -> Result<Regex, String> {
    // The pattern is compiled alone first, so that "a)(b" is an error and the message's positions are the user's.
    Regex::new(pattern).map_err(|error| error.to_string())?;
    Regex::new(&format!("^(?:{pattern})$")).map_err(|error| error.to_string())
}

/// Applies Kafka's rule for names.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        Ok(())
    } else {
        Err(format!("'{name:.260}' is not a topic name. Use 1 to 249 ASCII letters, digits, '.', '_' and '-'"))
    }
}
