//! The patterns of `path.format`, which are Joda-Time's.

use jiff::civil::DateTime;

/// A pattern as `strftime` takes it.
pub struct PathFormat(String);

fn directive(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'Y', 2) => "%y",
        ('y' | 'Y', 1 | 3 | 4) => "%Y",
        ('x', 1 | 3 | 4) => "%G",
        ('w', 1) => "%-V",
        ('w', 2) => "%V",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('e', 1) => "%u",
        ('E', ..=3) => "%a",
        ('E', _) => "%A",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('a', _) => "%p",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        _ => return None,
    })
}

impl PathFormat {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let mut translated = String::new();
        let mut is_quoted = false;
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\'' if characters.next_if_eq(&'\'').is_some() => translated.push('\''),
                '\'' => is_quoted = !is_quoted,
                '%' => translated += "%%",
                letter if letter.is_ascii_alphabetic() && !is_quoted => {
                    let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count();
                    let unknown = || {
                        format!(
                            "{} is not supported. Put plain text in single quotes",
                            letter.to_string().repeat(count)
                        )
                    };
                    translated += directive(letter, count).ok_or_else(unknown)?;
                }
                other => translated.push(other),
            }
        }
        Ok(Self(translated))
    }

    /// Whether it has names, which depend on the language.
    pub fn has_names(&self) -> bool {
        ["%b", "%B", "%a", "%A", "%p"].iter().any(|name| self.0.replace("%%", "").contains(name))
    }

    pub fn format(&self, time: DateTime) -> String {
        time.strftime(&self.0).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_fields_unless_they_are_quoted() {
        let format = |pattern| {
            PathFormat::new(pattern).map(|format| format.format(DateTime::constant(2024, 12, 30, 7, 5, 0, 0)))
        };
        assert_eq!(format("'year'=YYYY/'month'=MM/'day'=dd/'hour'=HH").unwrap(), "year=2024/month=12/day=30/hour=07");
        assert_eq!(format("xxxx-'W'ww/MMM/H.m/'o''clock'%").unwrap(), "2025-W01/Dec/7.5/o'clock%");
        assert!(format("year=YYYY").unwrap_err().contains("single quotes"));
    }
}
