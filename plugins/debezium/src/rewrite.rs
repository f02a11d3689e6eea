//! A regex with a replacement, as Java applies them to a whole name.

use fancy_regex::Regex;
use ferrule_sdk::model::Replacement;
use ferrule_sdk::prelude::*;

pub struct Rewrite {
    /// The regex, anchored at both ends.
    whole: Regex,
    first: Regex,
    replacement: Replacement,
}

impl Rewrite {
    pub fn read(config: &Config, regex_key: &str, replacement_key: &str) -> Result<Self, Problem> {
        let [regex, replacement] = [regex_key, replacement_key].map(|key| config.text(key).unwrap_or_default());
        let compile = |text: &str| {
            Regex::new(text)
                .map_err(|error| Problem::invalid(regex_key, regex, format!("Not a regular expression: {error}")))
        };
        let first = compile(regex)?;
        let whole = compile(&format!("^(?:{regex})$"))?;
        if replacement.is_empty() {
            return Err(Problem::new(replacement_key, format!("Set {replacement_key}, which {regex_key} needs")));
        }
        let replacement = Replacement::new(replacement, &Vec::from_iter(first.capture_names()))
            .map_err(|reason| Problem::invalid(replacement_key, replacement, reason))?;
        Ok(Self { whole, first, replacement })
    }

    /// Returns `None` unless all of the name matches. Then the first match is replaced, which may be shorter.
    pub fn apply(&self, name: &str) -> Result<Option<String>> {
        let is_match = self.whole.is_match(name).map_err(Error::bad_record)?;
        let Some(groups) = self.first.captures(name).map_err(Error::bad_record)?.filter(|_| is_match) else {
            return Ok(None);
        };
        let matched = groups.get(0).expect("a match has its group 0").range();
        let mut rewritten = name[..matched.start].to_owned();
        self.replacement.expand(|group| groups.get(group).map(|found| found.as_str()), &mut rewritten);
        Ok(Some(rewritten + &name[matched.end..]))
    }
}
