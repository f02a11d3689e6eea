//! One column's definition.

use super::tokens::{Cursor, Kind};
use super::{Parsed, Session, types};
use crate::definition::{Column, Family, Literal};

#[derive(Clone)]
pub enum Placement {
    First,
    After(String),
}

#[derive(Clone)]
pub struct Declared {
    pub column: Column,
    pub is_primary: bool,
    pub is_unique: bool,
    pub placement: Option<Placement>,
}

pub fn has_charset(column: &Column) -> bool {
    matches!(column.family, Family::Char | Family::Text | Family::Enum | Family::Set)
}

/// `None` for MariaDB's collations that suit several, and for `DEFAULT`.
pub fn charset_of_collation(collation: &str) -> Option<String> {
    collation
        .to_ascii_lowercase()
        .split('_')
        .next()
        .filter(|name| !matches!(*name, "uca1400" | "default"))
        .map(Into::into)
}

/// A column of an ALTER may be qualified.
pub fn name(at: &mut Cursor<'_>) -> Parsed<String> {
    let mut name = at.name()?;
    while at.eat(".") {
        name = at.name()?;
    }
    Ok(name)
}

/// `charset` is the table's.
pub fn parse(mut at: Cursor<'_>, charset: &str, session: &Session) -> Parsed<Declared> {
    let (name, is_serial) = (name(&mut at)?, at.is_at_any("SERIAL"));
    let column = Column { name, is_required: is_serial, ..types::parse(&mut at, session)? };
    let mut declared = Declared { column, is_primary: false, is_unique: is_serial, placement: None };
    let (column, mut collation) = (&mut declared.column, None);
    while at.peek().is_some() {
        if at.eat("NOT NULL") {
            column.is_required = true;
        } else if at.eat("NULL") {
            column.is_required = false;
        } else if at.eat("SERIAL DEFAULT VALUE") {
            (column.is_required, column.auto_increments, declared.is_unique) = (true, true, true);
        } else if at.eat("DEFAULT") {
            column.default = default(&mut at, column.family, session);
        } else if at.eat("AUTO_INCREMENT") {
            column.auto_increments = true;
        } else if at.eat("ON UPDATE") {
            column.has_on_update = true;
        } else if at.eat("UNIQUE") {
            declared.is_unique = (at.eat("KEY"), true).1;
        } else if at.eat("KEY") {
            declared.is_primary = true;
        } else if at.eat("COMMENT") {
            column.comment = at.text();
        } else if at.eat("CHARACTER SET") || at.eat("CHAR SET") || at.eat("CHARSET") {
            column.charset = Some(at.name()?.to_ascii_lowercase());
        } else if at.eat("COLLATE") {
            collation = charset_of_collation(&at.name()?);
        } else if let Some((_, charset)) =
            [("ASCII", "latin1"), ("UNICODE", "ucs2"), ("BYTE", "binary")].into_iter().find(|(word, _)| at.eat(word))
        {
            column.charset = Some(charset.into());
        } else if at.eat("REFERENCES") {
            // Its actions have NULL and DEFAULT in them.
            at.until("(");
            at.until("FIRST AFTER");
        } else if at.eat("FIRST") {
            declared.placement = Some(Placement::First);
        } else if at.eat("AFTER") {
            declared.placement = Some(Placement::After(at.name()?));
        } else if at.eat("CONSTRAINT") {
            at.until("CHECK");
        } else {
            at.step();
        }
    }
    column.charset = column.charset.take().or(collation).or(Some(charset.into())).filter(|_| has_charset(column));
    Ok(declared)
}

/// `None` for NULL and for an expression.
pub fn default(at: &mut Cursor<'_>, family: Family, session: &Session) -> Option<Literal> {
    if at.eat_any("CURRENT_TIMESTAMP NOW LOCALTIME LOCALTIMESTAMP") {
        return matches!(family, Family::DateTime | Family::Timestamp).then_some(Literal::Now);
    }
    let (first, sign) = (at.peek()?, if at.is_at_any("-") { "-" } else { "" });
    let word = if first.kind == Kind::Word { first.text.to_ascii_lowercase() } else { String::new() };
    let text = match word.as_str() {
        _ if first.kind == Kind::Text => at.text()?,
        "b" => return (at.step(), at.text().map(Literal::Bits)).1,
        "x" => return (at.step(), at.text().map(Literal::Hex)).1,
        _ if let Some(digits) = word.strip_prefix("0b") => return at.step().map(|_| Literal::Bits(digits.into())),
        _ if let Some(digits) = word.strip_prefix("0x") => return at.step().map(|_| Literal::Hex(digits.into())),
        "true" | "false" => at.step()?.text.to_string(),
        "n" | "date" | "time" | "timestamp" => (at.step(), at.text()?).1,
        _ if word.starts_with('_') && !at.all_tokens().get(1)?.text.starts_with('_') => {
            return (at.step(), default(at, family, session)).1;
        }
        _ => sign.to_owned() + &(at.eat_any("- +"), number(at)?).1,
    };
    let ahead = || {
        Some(
            session
                .zone
                .to_ambiguous_timestamp(text.parse().ok()?)
                .compatible()
                .map(|instant| session.zone.to_offset(instant))
                .ok()?
                .seconds(),
        )
    };
    Some(match (family == Family::Timestamp).then(ahead).flatten().filter(|ahead| *ahead != 0) {
        Some(ahead) => Literal::Zoned(text, ahead),
        None => Literal::Text(text),
    })
}

/// `1.5e-3` is several tokens with nothing between them.
fn number(at: &mut Cursor<'_>) -> Option<String> {
    let (mut text, mut end) = (String::new(), at.peek()?.span.start);
    let is_part = |text: &str| text.starts_with(|first: char| first.is_ascii_digit() || ".+-".contains(first));
    while let Some(token) = at.peek().filter(|token| token.span.start == end && is_part(&token.text)) {
        (end, _) = (token.span.end, at.step());
        text.push_str(&token.text);
    }
    Some(text).filter(|text| !text.is_empty())
}
