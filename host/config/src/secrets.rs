//! Values that no response or log line may show.

use ferrule_model::config::{Settings, trim};

/// A shorter secret is hidden only where it is a whole word. Otherwise the secret `1` would garble every number.
const MIN_DISTINCT_BYTES: usize = 6;

#[derive(Clone)]
struct Secret {
    value: String,
    replacement: String,
}

/// The longest secret comes first, since it may contain a shorter one.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    pub fn add(&mut self, value: &str, replacement: &str) {
        let value = trim(value);
        if !value.is_empty() && self.0.iter().all(|known| known.value != value) {
            let index = self.0.partition_point(|known| known.value.len() >= value.len());
            self.0.insert(index, Secret { value: value.into(), replacement: replacement.into() });
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for secret in &other.0 {
            self.add(&secret.value, &secret.replacement);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps the secrets that occur in a value of `settings`.
    pub fn used_in(&self, settings: &Settings) -> Self {
        let is_used = |secret: &&Secret| settings.values().any(|text| text.contains(&secret.value));
        Self(self.0.iter().filter(is_used).cloned().collect())
    }

    /// Undoes `redact`.
    pub fn reveal(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| text.replace(&secret.replacement, &secret.value))
    }

    pub fn redact(&self, text: &str) -> String {
        let mut out = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let found = self.0.iter().find_map(|secret| {
                let after = rest.strip_prefix(&secret.value)?;
                let is_whole_word = !out.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
                (secret.value.len() >= MIN_DISTINCT_BYTES || is_whole_word).then_some((&*secret.replacement, after))
            });
            let (shown, after) = found.unwrap_or_else(|| rest.split_at(first.len_utf8()));
            out.push_str(shown);
            rest = after;
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_secret_wins_and_a_short_one_is_hidden_only_as_a_word() {
        let mut secrets = Secrets::default();
        for (value, replacement) in [("1", "${a}"), ("hunter\n", "${b}"), ("hunter1", "${c}"), (" ", "${d}")] {
            secrets.add(value, replacement);
        }
        assert_eq!(secrets.redact("1 of 10: xhunter1, hunter é"), "${a} of 10: x${c}, ${b} é");
    }
}
