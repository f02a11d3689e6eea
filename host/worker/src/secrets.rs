//! Values that no response or log line may show.

/// A shorter secret is hidden only where it stands as a word, or a provided `1` would garble every number.
const DISTINCT_BYTES: usize = 6;

/// Each value with what is shown in its place, the longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn add(&mut self, value: &str, shown: &str) {
        let value = ferrule_model::config::trim(value);
        if !value.is_empty() && self.0.iter().all(|(known, _)| known != value) {
            let at = self.0.partition_point(|(known, _)| known.len() >= value.len());
            self.0.insert(at, (value.into(), shown.into()));
        }
    }

    pub fn include(&mut self, other: &Self) {
        other.0.iter().for_each(|(value, shown)| self.add(value, shown));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that occur in one of the texts.
    pub fn within<'a>(&self, texts: impl Iterator<Item = &'a String> + Clone) -> Self {
        Self(self.0.iter().filter(|(value, _)| texts.clone().any(|text| text.contains(value))).cloned().collect())
    }

    /// Undoes `redact`.
    pub fn reveal(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (value, shown)| text.replace(shown, value))
    }

    pub fn redact(&self, text: &str) -> String {
        let (mut out, mut rest) = (String::with_capacity(text.len()), text);
        while let Some(first) = rest.chars().next() {
            let stands_alone =
                |after: &str| !out.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
            let found = self.0.iter().find_map(|(value, shown)| {
                let after =
                    rest.strip_prefix(value).filter(|after| value.len() >= DISTINCT_BYTES || stands_alone(after));
                Some((shown.as_str(), after?))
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
        [("1", "${a}"), ("hunter\n", "${b}"), ("hunter1", "${c}"), (" ", "${d}")]
            .iter()
            .for_each(|(value, shown)| secrets.add(value, shown));
        assert_eq!(secrets.redact("1 of 10: xhunter1, hunter é"), "${a} of 10: x${c}, ${b} é");
    }
}
