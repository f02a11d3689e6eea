//! Parses CREATE TABLE, and the keys and options that ALTER TABLE shares with it.

use super::column::{ColumnDeclaration, charset_of_collation};
use super::tokens::Cursor;
use super::{DdlResult, Session, column};
use crate::columns::definition::{Definition, Family};

/// These reserved words start an element that is not a column.
const NOT_COLUMNS: &str = "CONSTRAINT PRIMARY UNIQUE KEY INDEX FULLTEXT SPATIAL FOREIGN CHECK";
/// An index holds 3,072 bytes.
const MAX_INDEXED_CHARACTERS: u32 = 768;

pub struct UniqueKey {
    pub is_primary: bool,
    /// `None` stands for an expression.
    pub columns: Vec<Option<String>>,
    /// The key is declared with its column. Debezium uses such a key even if the column may be null.
    pub is_inline: bool,
}

impl UniqueKey {
    fn read(mut at: Cursor<'_>) -> DdlResult<Self> {
        at.until("(");
        let columns = at.group().ok_or("a key has no columns")?.list().map(|mut part| part.name().ok()).collect();
        Ok(Self { is_primary: false, columns, is_inline: false })
    }

    pub fn of(declared: &ColumnDeclaration) -> Option<Self> {
        let ColumnDeclaration { column, is_primary, is_unique, .. } = declared;
        (*is_primary || *is_unique).then(|| Self {
            is_primary: *is_primary,
            columns: vec![Some(column.name.clone())],
            is_inline: true,
        })
    }

    pub fn add_to(&self, table: &mut Definition) -> DdlResult<()> {
        let position =
            |name: &String| table.position(name).ok_or_else(|| format!("a key names {name}, which is no column"));
        let positions = self.columns.iter().flatten().map(position).collect::<DdlResult<Vec<_>>>()?;
        let columns = || positions.iter().map(|at| &table.columns[*at]);
        let is_usable =
            positions.len() == self.columns.len() && (self.is_inline || columns().all(|column| column.is_required));
        let characters = columns()
            .filter(|column| column.family == Family::Text)
            .map(|column| u64::from(column.length.unwrap_or(u32::MAX)));
        table.hashed_keys += usize::from(!self.is_primary && characters.sum::<u64>() > MAX_INDEXED_CHARACTERS.into());
        if self.is_primary || (table.key.is_empty() && is_usable) {
            table.key = positions.iter().map(|at| table.columns[*at].name.clone()).collect();
        }
        table.has_primary_key |= self.is_primary;
        if self.is_primary {
            for at in positions {
                table.columns[at].is_required = true;
            }
        }
        Ok(())
    }
}

/// One of the elements between the brackets of CREATE TABLE.
pub enum TableElement {
    Column(Box<ColumnDeclaration>),
    Key(UniqueKey),
    Other,
}

impl TableElement {
    pub fn parse(mut at: Cursor<'_>, charset: &str, session: &Session) -> DdlResult<Self> {
        if at.is_at("PERIOD FOR") || at.is_at("VECTOR KEY") || at.is_at("VECTOR INDEX") {
            return Ok(Self::Other);
        } else if !at.is_at_any(NOT_COLUMNS) {
            return column::parse(at, charset, session).map(|declared| Self::Column(declared.into()));
        }
        at.until("PRIMARY UNIQUE KEY INDEX FOREIGN CHECK");
        Ok(if at.is_at_any("PRIMARY UNIQUE") {
            Self::Key(UniqueKey { is_primary: at.is_at_any("PRIMARY"), ..UniqueKey::read(at)? })
        } else {
            Self::Other
        })
    }
}

pub enum CharsetOption {
    Named(String),
    /// `DEFAULT`, which stands for the character set of the database or the server.
    Inherited,
}

impl CharsetOption {
    pub fn into_name(self) -> Option<String> {
        match self {
            Self::Named(name) => Some(name),
            Self::Inherited => None,
        }
    }
}

/// Finds the character set that the options name, by itself or through a collation.
pub fn charset_option(mut at: Cursor<'_>) -> Option<CharsetOption> {
    let mut charset = None;
    let mut of_collation = None;
    while at.peek().is_some() {
        let is_charset = at.eat("CHARACTER SET") || at.eat("CHAR SET") || at.eat("CHARSET");
        if !is_charset && !at.eat("COLLATE") {
            at.step();
            continue;
        }
        at.eat("=");
        let name = at.name().ok()?.to_ascii_lowercase();
        if !is_charset {
            of_collation = charset_of_collation(&name);
        } else if name == "default" {
            charset = Some(CharsetOption::Inherited);
        } else {
            charset = Some(CharsetOption::Named(name));
        }
    }
    match charset {
        Some(CharsetOption::Named(_)) => charset,
        _ => of_collation.map(CharsetOption::Named).or(charset),
    }
}

pub fn comment_option(mut at: Cursor<'_>) -> Option<String> {
    at.until("COMMENT");
    at.eat("COMMENT");
    at.eat("=");
    at.text()
}

pub const NO_CHARSET: &str = "its database's character set was not known";

pub fn create(mut at: Cursor<'_>, database_charset: Option<&str>, session: &Session) -> DdlResult<Definition> {
    let parts = at.group().ok_or("it lists no columns")?;
    let options = at.until("PARTITION");
    if options.all_tokens().iter().any(|token| token.is("VERSIONING")) {
        return Err("system-versioned tables are not supported".into());
    }
    let charset = charset_option(options)
        .and_then(CharsetOption::into_name)
        .or(database_charset.map(Into::into))
        .ok_or(NO_CHARSET)?;
    let mut table = Definition { charset, comment: comment_option(options), ..Definition::default() };
    let mut keys = Vec::new();
    for part in parts.list() {
        match TableElement::parse(part, &table.charset, session)? {
            TableElement::Column(declared) => {
                keys.extend(UniqueKey::of(&declared));
                table.columns.push(declared.column);
            }
            TableElement::Key(key) => keys.push(key),
            TableElement::Other => {}
        }
    }
    for key in &keys {
        key.add_to(&mut table)?;
    }
    Ok(table)
}

pub fn with_unique_key(old: &Definition, columns: Cursor<'_>) -> DdlResult<Definition> {
    let mut table = old.clone();
    UniqueKey::read(columns)?.add_to(&mut table)?;
    Ok(table)
}
