//! Finds the known key that an unknown one is probably a typo of.

/// A key may have this many letters too few or too many at its end, as `database.host` and `database.username` do.
const MAX_SUFFIX: usize = 5;

pub fn hint(key: &str, known: &str) -> String {
    format!("'{key:.200}' is not a known key. Did you mean '{known}'?")
}

pub fn nearest<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let key = normalize(key);
    let candidates = known.iter().filter_map(|known| Some((typo_distance(&key, &normalize(known))?, *known)));
    candidates.min().map(|(_, known)| known)
}

fn normalize(key: &str) -> String {
    key.trim().to_lowercase().replace(['_', '-'], ".")
}

/// Returns the edit distance, or `None` if `key` is too different to be a typo of `known`.
fn typo_distance(key: &str, known: &str) -> Option<usize> {
    let (longer, shorter) = if key.len() > known.len() { (key, known) } else { (known, key) };
    // Many keys take options after a dot, as converters do.
    let is_option = key.strip_prefix(known).is_some_and(|suffix| suffix.len() > 1 && suffix.starts_with('.'));
    if is_option || longer.len() - shorter.len() > MAX_SUFFIX {
        return None;
    }
    let distance = strsim::osa_distance(key, known);
    let max_distance = if key.len() < 10 { 1 } else { 2 };
    let differs_only_in_suffix = longer.starts_with(shorter) && shorter.contains('.');
    (distance <= max_distance || differs_only_in_suffix).then_some(distance)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_typo_finds_its_key_and_other_keys_find_none() {
        let known =
            ["file", "topic", "tasks.max", "database.hostname", "database.user", "table.include.list", "key.converter"];
        let cases = [
            ("task.max", Some("tasks.max")),
            ("TASKS_MAX", Some("tasks.max")),
            ("tasks.mxa", Some("tasks.max")),
            ("topics", Some("topic")),
            ("database.host", Some("database.hostname")),
            ("database.username", Some("database.user")),
            ("table.include", Some("table.include.list")),
            ("tabel.inculde.list", Some("table.include.list")),
            ("key.converter.url", None),
            ("topic.creation.default.partitions", None),
            ("owner", None),
            ("fi", None),
        ];
        for (key, expected) in cases {
            assert_eq!(super::nearest(key, &known), expected, "{key}");
        }
    }
}
