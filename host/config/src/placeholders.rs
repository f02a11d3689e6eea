//! Finds `${provider:path:key}` and `${provider:key}` in a value.

pub struct Placeholder<'a> {
    /// The placeholder starts at this byte of the value.
    pub start: usize,
    pub text: &'a str,
    pub provider: &'a str,
    pub path: &'a str,
    pub key: &'a str,
    /// A placeholder that lacks its closing brace reaches to the end of the value.
    pub is_closed: bool,
}

/// A typo in a provider's name, such as a space, still makes a placeholder, so that it is reported.
fn may_name_provider(text: &str) -> bool {
    let name = text.trim();
    name.contains(char::is_alphabetic) && name.chars().all(|one| one.is_alphanumeric() || "._-".contains(one))
}

/// Text such as `${topic}`, which names no provider, is not a placeholder.
pub fn placeholders(value: &str) -> impl Iterator<Item = Placeholder<'_>> {
    let mut scanned = 0;
    std::iter::from_fn(move || {
        loop {
            let start = scanned + value[scanned..].find("${")?;
            scanned = start + 2;
            let colon = scanned + value[scanned..].find([':', '$', '}'])?;
            let provider = &value[scanned..colon];
            let Some(rest) = value[colon..].strip_prefix(':').filter(|_| may_name_provider(provider)) else { continue };
            let closed = rest.split_once('}');
            let (inner, after) = closed.unwrap_or((rest, ""));
            let (path, key) = inner.split_once(':').unwrap_or(("", inner));
            scanned = value.len() - after.len();
            let text = &value[start..scanned];
            return Some(Placeholder { start, text, provider, path, key, is_closed: closed.is_some() });
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_text_that_names_a_provider_is_a_placeholder() {
        let cases: [(&str, &[&str]); 7] = [
            ("${topic}:${source.table} $1 ${1:2} ${", &[]),
            (r#"${{"a":1}}"#, &[]),
            ("a${env:A}b${file:/p:k}", &["${env:A}", "${file:/p:k}"]),
            ("${topic}${env:é}", &["${env:é}"]),
            ("${open ${env:A}", &["${env:A}"]),
            ("${ env:A}", &["${ env:A}"]),
            ("${file:/p:k", &["${file:/p:k"]),
        ];
        for (value, expected) in cases {
            assert_eq!(Vec::from_iter(super::placeholders(value).map(|found| found.text)), expected, "{value}");
        }
    }
}
