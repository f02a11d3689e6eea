//! CREATE TABLE, and the keys and options that ALTER TABLE shares with it.

use super::column::{self, Declared, charset_of_collation};
use super::tokens::Cursor;
use super::{Parsed, Session};
use crate::definition::{Definition, Family};

/// The reserved words that start a part that is no column.
const NOT_COLUMNS: &str = "CONSTRAINT PRIMARY UNIQUE KEY INDEX FULLTEXT SPATIAL FOREIGN CHECK";
/// An index holds 3,072 bytes.
const MAX_INDEXED_CHARACTERS: u32 = 768;

pub struct Key {
    pub is_primary: bool,
    /// `None` stands for an expression.
    pub columns: Vec<Option<String>>,
    /// Declared with its column. Debezium takes that as the key even if the column may be null.
    pub is_inline: bool,
}

impl Key {
    fn read(mut at: Cursor<'_>, is_primary: bool) -> Parsed<Self> {
        at.until("(");
        let columns = at.group().ok_or("a key has no columns")?.list().map(|mut part| part.name().ok()).collect();
        Ok(Self { is_primary, columns, is_inline: false })
    }

    pub fn of(declared: &Declared) -> Option<Self> {
        let Declared { column, is_primary, is_unique, .. } = declared;
        (*is_primary || *is_unique).then(|| Self {
            is_primary: *is_primary,
            columns: vec![Some(column.name.clone())],
            is_inline: true,
        })
    }

    pub fn add_to(&self, table: &mut Definition) -> Parsed<()> {
        let position =
            |name: &String| table.position(name).ok_or_else(|| format!("a key names {name}, which is no column"));
        let places = self.columns.iter().flatten().map(position).collect::<Parsed<Vec<_>>>()?;
        let columns = || places.iter().map(|at| &table.columns[*at]);
        let is_usable =
            places.len() == self.columns.len() && (self.is_inline || columns().all(|column| column.is_required));
        let characters = columns()
            .filter(|column| column.family == Family::Text)
            .map(|column| u64::from(column.length.unwrap_or(u32::MAX)));
        table.hashed_keys += usize::from(!self.is_primary && characters.sum::<u64>() > MAX_INDEXED_CHARACTERS.into());
        if self.is_primary || (table.key.is_empty() && is_usable) {
            table.key = places.iter().map(|at| table.columns[*at].name.clone()).collect();
        }
        table.has_primary_key |= self.is_primary;
        places.into_iter().filter(|_| self.is_primary).for_each(|at| table.columns[at].is_required = true);
        Ok(())
    }
}

/// One of a table's parts.
pub enum Part {
    Column(Box<Declared>),
    Key(Key),
    Other,
}

impl Part {
    pub fn parse(mut at: Cursor<'_>, charset: &str, session: &Session) -> Parsed<Self> {
        if { at }.eat("PERIOD FOR") || { at }.eat("VECTOR KEY") || { at }.eat("VECTOR INDEX") {
            return Ok(Self::Other);
        } else if !at.is_at_any(NOT_COLUMNS) {
            return column::parse(at, charset, session).map(|declared| Self::Column(declared.into()));
        }
        at.until("PRIMARY UNIQUE KEY INDEX FOREIGN CHECK");
        Ok(if at.is_at_any("PRIMARY UNIQUE") {
            Self::Key(Key::read(at, at.is_at_any("PRIMARY"))?)
        } else {
            Self::Other
        })
    }
}

/// The outer `None` if the options name none, and the inner for `DEFAULT`.
pub fn charset_option(mut at: Cursor<'_>) -> Option<Option<String>> {
    let (mut charset, mut collation) = (None, None);
    while at.peek().is_some() {
        let is_charset = at.eat("CHARACTER SET") || at.eat("CHAR SET") || at.eat("CHARSET");
        if is_charset || at.eat("COLLATE") {
            let name = (at.eat("="), at.name().ok()?.to_ascii_lowercase()).1;
            match is_charset {
                true => charset = Some(Some(name).filter(|name| name != "default")),
                false => collation = charset_of_collation(&name),
            }
        } else {
            at.step();
        }
    }
    collation.map(Some).filter(|_| charset.as_ref().is_none_or(Option::is_none)).or(charset)
}

pub fn comment_option(mut at: Cursor<'_>) -> Option<String> {
    at.until("COMMENT");
    (at.eat("COMMENT"), at.eat("="), at.text()).2
}

pub const NO_CHARSET: &str = "its database's character set was not known";

pub fn create(mut at: Cursor<'_>, database_charset: Option<&str>, session: &Session) -> Parsed<Definition> {
    let (parts, options) = (at.group().ok_or("it lists no columns")?, at.until("PARTITION"));
    if options.all_tokens().iter().any(|token| token.is("VERSIONING")) {
        return Err("system-versioned tables are not supported".into());
    }
    let charset = charset_option(options).flatten().or(database_charset.map(Into::into)).ok_or(NO_CHARSET)?;
    let (mut table, mut keys) =
        (Definition { charset, comment: comment_option(options), ..Definition::default() }, Vec::new());
    for part in parts.list() {
        match Part::parse(part, &table.charset, session)? {
            Part::Column(declared) => {
                keys.extend(Key::of(&declared));
                table.columns.push(declared.column);
            }
            Part::Key(key) => keys.push(key),
            Part::Other => {}
        }
    }
    keys.iter().try_for_each(|key| key.add_to(&mut table))?;
    Ok(table)
}

pub fn with_unique_key(old: &Definition, columns: Cursor<'_>) -> Parsed<Definition> {
    let mut table = old.clone();
    Key::read(columns, false)?.add_to(&mut table).map(|()| table)
}
