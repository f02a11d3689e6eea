//! Replacement strings as `Matcher` reads them: `$1_x` is group 1 and then `_x`.

use fancy_regex::{Captures, Regex};

enum Piece {
    Literal(char),
    Group(usize),
}

pub struct Replacement(Vec<Piece>);

impl Replacement {
    pub fn new(text: &str, regex: &Regex) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), text.chars().peekable());
        while let Some(character) = rest.next() {
            pieces.push(match character {
                '\\' => Piece::Literal(rest.next().ok_or("a character to be escaped is missing")?),
                '$' if rest.next_if_eq(&'{').is_some() => {
                    let name: String = rest.by_ref().take_while(|character| *character != '}').collect();
                    let group = regex.capture_names().position(|known| known == Some(&name));
                    Piece::Group(group.ok_or(format!("the regex has no group named {name}"))?)
                }
                '$' => {
                    let digit = |character: &char| character.to_digit(10).map(|digit| digit as usize);
                    let mut group =
                        rest.next().as_ref().and_then(digit).ok_or("'$' must name a group, or be escaped")?;
                    // A further digit belongs to the number only if there is such a group.
                    while let Some(longer) = rest.peek().and_then(digit).map(|digit| group * 10 + digit)
                        && longer < regex.captures_len()
                    {
                        group = longer;
                        rest.next();
                    }
                    (group < regex.captures_len())
                        .then_some(Piece::Group(group))
                        .ok_or(format!("the regex has no group {group}"))?
                }
                other => Piece::Literal(other),
            });
        }
        Ok(Self(pieces))
    }

    pub fn expand(&self, captures: &Captures<'_>, out: &mut String) {
        for piece in &self.0 {
            match piece {
                Piece::Literal(character) => out.push(*character),
                Piece::Group(group) => out.extend(captures.get(*group).map(|found| found.as_str())),
            }
        }
    }
}
