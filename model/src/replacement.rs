//! Replacement strings as Java's `Matcher` reads them: `$1_x` is group 1 and then `_x`.

enum Segment {
    Literal(char),
    Group(usize),
}

pub struct Replacement(Vec<Segment>);

impl Replacement {
    /// `groups` has the name of each of the regex's groups, from group 0 on.
    pub fn new(text: &str, groups: &[Option<&str>]) -> Result<Self, String> {
        let mut segments = Vec::new();
        let mut rest = text.chars().peekable();
        while let Some(character) = rest.next() {
            segments.push(match character {
                '\\' => Segment::Literal(rest.next().ok_or("a character to be escaped is missing")?),
                '$' if rest.next_if_eq(&'{').is_some() => {
                    let name: String = rest.by_ref().take_while(|character| *character != '}').collect();
                    let group = groups.iter().position(|known| *known == Some(&name));
                    Segment::Group(group.ok_or(format!("the regex has no group named {name}"))?)
                }
                '$' => {
                    let digit = |character: &char| character.to_digit(10).map(|digit| digit as usize);
                    let mut group =
                        rest.next().as_ref().and_then(digit).ok_or("'$' must name a group, or be escaped")?;
                    // A further digit belongs to the number only if there is such a group.
                    while let Some(longer) = rest.peek().and_then(digit).map(|digit| group * 10 + digit)
                        && longer < groups.len()
                    {
                        group = longer;
                        rest.next();
                    }
                    if group >= groups.len() {
                        return Err(format!("the regex has no group {group}"));
                    }
                    Segment::Group(group)
                }
                other => Segment::Literal(other),
            });
        }
        Ok(Self(segments))
    }

    pub fn expand<'a>(&self, captured: impl Fn(usize) -> Option<&'a str>, out: &mut String) {
        for segment in &self.0 {
            match segment {
                Segment::Literal(character) => out.push(*character),
                Segment::Group(group) => out.extend(captured(*group)),
            }
        }
    }
}
