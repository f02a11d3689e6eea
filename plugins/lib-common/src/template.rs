//! Templates: `$name`, `${name}`, and `$$` for a dollar sign.

use std::borrow::Cow;

#[derive(Clone)]
enum Piece {
    Text(String),
    Field(String),
}

#[derive(Clone)]
pub struct Template(Vec<Piece>);

impl Template {
    pub fn parse(mut rest: &str) -> Result<Self, &'static str> {
        let mut pieces = Vec::new();
        while let Some((text, after)) = rest.split_once('$') {
            pieces.push(Piece::Text(text.into()));
            let word = after.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(after.len());
            let (piece, len) = match after.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
                Some((name, _)) if !name.is_empty() => (Piece::Field(name.into()), name.len() + 2),
                _ if after.starts_with('$') => (Piece::Text("$".into()), 1),
                _ if word > 0 && !after.starts_with(char::is_numeric) => (Piece::Field(after[..word].into()), word),
                _ => return Err("Follow each $ by a field's name, by {name}, or by another $"),
            };
            pieces.push(piece);
            rest = &after[len..];
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self(pieces))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|piece| if let Piece::Field(name) = piece { Some(name) } else { None })
    }

    /// Fills in the fields, and stops at the first error of `value`.
    pub fn try_fill<'a, E>(&'a self, value: impl Fn(&'a str) -> Result<Cow<'a, str>, E>) -> Result<String, E> {
        let text = |piece: &'a Piece| match piece {
            Piece::Text(text) => Ok(text.into()),
            Piece::Field(name) => value(name),
        };
        self.0.iter().map(text).collect()
    }

    /// Fails with the first name that has no value.
    pub fn fill<'a>(&'a self, value: impl Fn(&str) -> Option<&'a str>) -> Result<String, &'a str> {
        self.try_fill(|name| value(name).map(Cow::from).ok_or(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_a_stray_dollar_is_refused() {
        let template = Template::parse("$a: $$${b c}$a.$größe").unwrap();
        assert_eq!(template.fill(|name| Some(if name == "a" { "$b" } else { "1" })), Ok("$b: $1$b.1".into()));
        assert_eq!(template.fill(|name| (name == "a").then_some("")), Err("b c"));
        for text in ["a $", "$5", "${}", "${a", "$ a"] {
            assert!(Template::parse(text).is_err(), "{text}");
        }
    }
}
