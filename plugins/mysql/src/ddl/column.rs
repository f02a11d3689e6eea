//! Parses one column's definition.

use super::tokens::{Cursor, TokenKind};
use super::{DdlResult, Session, types};
use crate::columns::definition::{Column, Family, Filling, Literal};

#[derive(Clone)]
pub enum Placement {
    First,
    After(String),
}

#[derive(Clone)]
pub struct ColumnDeclaration {
    pub column: Column,
    pub is_primary: bool,
    pub is_unique: bool,
    pub placement: Option<Placement>,
    /// What the expression that gives its default or its value comes to, if it has one.
    pub expression: Option<Filling>,
}

pub fn has_charset(column: &Column) -> bool {
    matches!(column.family, Family::Char | Family::Text | Family::Enum | Family::Set)
}

/// Returns `None` for `DEFAULT`, and for MariaDB's collations that suit several character sets.
pub fn charset_of_collation(collation: &str) -> Option<String> {
    collation
        .to_ascii_lowercase()
        .split('_')
        .next()
        .filter(|name| !matches!(*name, "uca1400" | "default"))
        .map(Into::into)
}

/// In ALTER TABLE, a column's name may be qualified.
pub fn name(at: &mut Cursor<'_>) -> DdlResult<String> {
    let mut name = at.name()?;
    while at.eat(".") {
        name = at.name()?;
    }
    Ok(name)
}

/// `charset` is the table's.
pub fn parse(mut at: Cursor<'_>, charset: &str, session: &Session) -> DdlResult<ColumnDeclaration> {
    let name = name(&mut at)?;
    let is_serial = at.is_at_any("SERIAL");
    let column = Column { name, is_required: is_serial, ..types::parse(&mut at, session)? };
    let expression = is_serial.then_some(Filling::Computed);
    let mut declared =
        ColumnDeclaration { column, is_primary: false, is_unique: is_serial, placement: None, expression };
    let column = &mut declared.column;
    let mut collation = None;
    while at.peek().is_some() {
        if at.eat("NOT NULL") {
            column.is_required = true;
        } else if at.eat("NULL") {
            column.is_required = false;
        } else if at.eat("SERIAL DEFAULT VALUE") {
            column.is_required = true;
            column.auto_increments = true;
            declared.is_unique = true;
        } else if at.eat("DEFAULT") {
            let start = at;
            column.default = default(&mut at, column.family, session);
            declared.expression = column.default.is_none().then(|| evaluate(start, column.family, session));
        } else if at.eat("AS") {
            declared.expression = Some(Filling::Computed);
        } else if at.eat("AUTO_INCREMENT") {
            column.auto_increments = true;
        } else if at.eat("ON UPDATE") {
            column.has_on_update = true;
        } else if at.eat("UNIQUE") {
            at.eat("KEY");
            declared.is_unique = true;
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
            // The rest is skipped, since its actions have NULL and DEFAULT in them.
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

/// Returns `None` for NULL and for an expression.
pub fn default(at: &mut Cursor<'_>, family: Family, session: &Session) -> Option<Literal> {
    if at.eat_any("CURRENT_TIMESTAMP NOW LOCALTIME LOCALTIMESTAMP") {
        return matches!(family, Family::DateTime | Family::Timestamp).then_some(Literal::Now);
    }
    let first = at.peek()?;
    let sign = if at.is_at_any("-") { "-" } else { "" };
    let word = if first.kind == TokenKind::Word { first.text.to_ascii_lowercase() } else { String::new() };
    let text = match word.as_str() {
        _ if first.kind == TokenKind::Text => at.text()?,
        "b" => {
            at.step();
            return at.text().map(Literal::Bits);
        }
        "x" => {
            at.step();
            return at.text().map(Literal::Hex);
        }
        _ if let Some(digits) = word.strip_prefix("0b") => {
            at.step();
            return Some(Literal::Bits(digits.into()));
        }
        _ if let Some(digits) = word.strip_prefix("0x") => {
            at.step();
            return Some(Literal::Hex(digits.into()));
        }
        "true" | "false" => at.step()?.text.to_string(),
        "n" | "date" | "time" | "timestamp" => {
            at.step();
            at.text()?
        }
        // A word such as `_utf8mb4` names the character set of the literal after it.
        _ if word.starts_with('_') && !at.all_tokens().get(1)?.text.starts_with('_') => {
            at.step();
            return default(at, family, session);
        }
        _ => {
            at.eat_any("- +");
            format!("{sign}{}", number(at)?)
        }
    };
    if family == Family::Timestamp
        && let Some(seconds) = seconds_ahead_of_utc(&text, session)
        && seconds != 0
    {
        return Some(Literal::Zoned(text, seconds));
    }
    Some(Literal::Text(text))
}

/// A literal in brackets counts as an expression, and is the only default that MySQL allows for TEXT.
fn evaluate(mut at: Cursor<'_>, family: Family, session: &Session) -> Filling {
    if at.is_at("NULL") {
        return Filling::Null;
    }
    let Some(mut inner) = at.group() else { return Filling::Computed };
    match default(&mut inner, family, session) {
        Some(literal) if inner.peek().is_none() => Filling::Literal(literal),
        _ => Filling::Computed,
    }
}

fn seconds_ahead_of_utc(local_time: &str, session: &Session) -> Option<i32> {
    let instant = session.zone.to_ambiguous_timestamp(local_time.parse().ok()?).compatible().ok()?;
    Some(session.zone.to_offset(instant).seconds())
}

/// `1.5e-3` is several tokens with nothing between them.
fn number(at: &mut Cursor<'_>) -> Option<String> {
    let mut text = String::new();
    let mut end = at.peek()?.span.start;
    let is_part = |text: &str| text.starts_with(|first: char| first.is_ascii_digit() || ".+-".contains(first));
    while let Some(token) = at.peek().filter(|token| token.span.start == end && is_part(&token.text)) {
        at.step();
        end = token.span.end;
        text.push_str(&token.text);
    }
    Some(text).filter(|text| !text.is_empty())
}
