//! Finds out what kind of statement it is, and which tables it names.

use super::tokens::{Cursor, TokenKind, Tokens};
use super::{DdlResult, Session};
use crate::columns::definition::TableId;

/// The clauses of ALTER TABLE that remove rows from a table or add rows to it start with these words.
const ROW_MOVES: [&str; 7] = [
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "EXCHANGE PARTITION",
    "CONVERT PARTITION",
    "CONVERT TABLE",
    "DISCARD",
    "IMPORT",
];

pub enum Statement<'a> {
    /// Each action comes with its text for the schema-change topic.
    Changes(Vec<(Action<'a>, String)>),
    /// Rows were changed and not logged, in any of these tables.
    Dml(Vec<TableId>),
    /// A stored function of this database has changed rows that were not logged.
    Call(String),
    Savepoint(String),
    RollbackTo(String),
    Ignored,
}

pub enum Action<'a> {
    CreateDatabase {
        name: String,
        if_missing: bool,
        options: Cursor<'a>,
    },
    AlterDatabase {
        name: String,
        options: Cursor<'a>,
    },
    DropDatabase(String),
    CreateTable {
        id: TableId,
        if_missing: bool,
        body: Cursor<'a>,
    },
    CopyTable {
        id: TableId,
        if_missing: bool,
        model: TableId,
    },
    AlterTable {
        id: TableId,
        clauses: Cursor<'a>,
        renamed: Option<TableId>,
        /// The tables that it may take rows from or add rows to, as with a dropped partition.
        moves_rows_of: Vec<TableId>,
    },
    /// An index is created or dropped.
    Index {
        id: TableId,
        is_unique: bool,
        columns: Cursor<'a>,
    },
    DropPrimaryKey(TableId),
    Rename {
        from: TableId,
        to: TableId,
    },
    DropTable(TableId),
    Truncate(TableId),
    /// It changes no table, but Debezium reports it.
    Other,
}

impl Action<'_> {
    /// Returns the table's name after the action, or the name of the table that it drops.
    pub fn table_after(&self) -> Option<&TableId> {
        match self {
            Self::AlterTable { renamed: Some(id), .. } | Self::Rename { to: id, .. } => Some(id),
            _ => self.table_before(),
        }
    }

    /// Returns the table's name before the action, or the name of the table that it creates.
    pub fn table_before(&self) -> Option<&TableId> {
        match self {
            Self::CreateTable { id, .. }
            | Self::CopyTable { id, .. }
            | Self::AlterTable { id, .. }
            | Self::Index { id, .. } => Some(id),
            Self::DropPrimaryKey(id) | Self::Rename { from: id, .. } | Self::DropTable(id) | Self::Truncate(id) => {
                Some(id)
            }
            _ => None,
        }
    }

    /// Returns the old name and the new one, if the action renames a table.
    pub fn renamed(&self) -> Option<(&TableId, &TableId)> {
        match self {
            Self::AlterTable { id: from, renamed: Some(to), .. } | Self::Rename { from, to } => Some((from, to)),
            _ => None,
        }
    }

    pub fn database(&self) -> Option<&str> {
        match self {
            Self::CreateDatabase { name, .. } | Self::AlterDatabase { name, .. } | Self::DropDatabase(name) => {
                Some(name)
            }
            _ => self.table_after().map(|id| id.database.as_str()),
        }
    }
}

impl Session {
    fn name(&self, at: &mut Cursor<'_>) -> DdlResult<String> {
        at.name().map(|name| if self.folds_names { name.to_lowercase() } else { name })
    }

    pub(super) fn table(&self, at: &mut Cursor<'_>) -> DdlResult<TableId> {
        at.eat(".");
        let first = self.name(at)?;
        Ok(if at.eat(".") {
            TableId { database: first, table: self.name(at)? }
        } else {
            TableId { database: self.database.clone(), table: first }
        })
    }

    /// Returns every word that could be the name of a table.
    fn any_tables(&self, at: Cursor<'_>) -> Vec<TableId> {
        let tokens = at.all_tokens();
        let fold = |name: &str| if self.folds_names { name.to_lowercase() } else { name.into() };
        let table = |at: usize| match &tokens[..at] {
            [.., database, dot] if dot.is(".") => {
                TableId { database: fold(&database.text), table: fold(&tokens[at].text) }
            }
            _ => TableId { database: self.database.clone(), table: fold(&tokens[at].text) },
        };
        (0..tokens.len())
            .filter(|at| matches!(tokens[*at].kind, TokenKind::Word | TokenKind::QuotedName))
            .map(table)
            .collect()
    }
}

impl<'a> Statement<'a> {
    pub fn parse(tokens: &'a Tokens<'a>, session: &Session) -> Self {
        let mut at = tokens.cursor();
        if at.eat("SET STATEMENT") {
            at.until("FOR");
            at.step();
        }
        // The server has run the statement, so one that lacks a name is of a kind that does not matter here.
        Self::read(at, session).unwrap_or(Self::Ignored)
    }

    fn read(mut at: Cursor<'a>, session: &Session) -> DdlResult<Self> {
        let whole = at;
        let verb =
            at.step().filter(|token| token.kind == TokenKind::Word).ok_or("it is empty")?.text.to_ascii_uppercase();
        let action = match verb.as_str() {
            "CREATE" | "ALTER" | "DROP" => return Self::read_ddl(&verb, at, whole, session),
            "RENAME" if at.eat_any("TABLE TABLES") => return rename_tables(at, whole, session),
            "TRUNCATE" => {
                at.eat("TABLE");
                Action::Truncate(session.table(&mut at)?)
            }
            "FLUSH" if !at.eat("PRIVILEGES") => Action::Other,
            "SAVEPOINT" => return Ok(Self::Savepoint(at.name()?.to_lowercase())),
            "ROLLBACK" if at.eat("TO") => {
                at.eat("SAVEPOINT");
                return Ok(Self::RollbackTo(at.name()?.to_lowercase()));
            }
            "INSERT" | "REPLACE" | "LOAD" => {
                if verb == "LOAD" {
                    at.until("INTO");
                }
                while at.eat_any("LOW_PRIORITY DELAYED HIGH_PRIORITY IGNORE INTO TABLE") {}
                return Ok(Self::Dml(vec![session.table(&mut at)?]));
            }
            "UPDATE" => return Ok(Self::Dml(session.any_tables(at.until("SET")))),
            "DELETE" => return Ok(Self::Dml(session.any_tables(at.until("WHERE")))),
            "SELECT" | "DO" => return Ok(Self::Call(session.table(&mut at)?.database)),
            "WITH" => return Ok(Self::Dml(session.any_tables(at))),
            _ => return Ok(Self::Ignored),
        };
        Ok(Self::Changes(vec![(action, whole.source().into())]))
    }

    /// `at` is after the verb, which is CREATE, ALTER or DROP.
    fn read_ddl(verb: &str, mut at: Cursor<'a>, whole: Cursor<'a>, session: &Session) -> DdlResult<Self> {
        let may_replace = at.eat("OR REPLACE");
        let mut ignores_duplicates = false;
        while let Some(word) = at.peek().filter(|word| word.is_any("ONLINE OFFLINE IGNORE FULLTEXT SPATIAL VECTOR")) {
            ignores_duplicates |= word.is("IGNORE");
            at.step();
        }
        let object = at.step().map(|token| token.text.to_ascii_uppercase()).unwrap_or_default();
        let action = match object.as_str() {
            "TABLE" | "TABLES" if verb == "DROP" => return drop_tables(at, session),
            "TABLE" if verb == "ALTER" => alter_table(at, ignores_duplicates, session)?,
            "TABLE" => return create_table(at, whole, session),
            "DATABASE" | "SCHEMA" => database(verb, may_replace, at, session)?,
            "INDEX" | "UNIQUE" => {
                let is_unique = object == "UNIQUE";
                index(is_unique, verb, at, session)?
            }
            "EVENT" | "TABLESPACE" | "SEQUENCE" => Action::Other,
            "DEFINER" => {
                at.until("EVENT TRIGGER PROCEDURE FUNCTION VIEW");
                if !at.is_at("EVENT") {
                    return Ok(Self::Ignored);
                }
                Action::Other
            }
            _ => return Ok(Self::Ignored),
        };
        Ok(Self::Changes(vec![(action, whole.source().into())]))
    }
}

fn database<'a>(verb: &str, replaces: bool, mut at: Cursor<'a>, session: &Session) -> DdlResult<Action<'a>> {
    let if_missing = at.eat("IF NOT EXISTS") && !replaces;
    at.eat("IF EXISTS");
    let is_unnamed = verb == "ALTER" && at.is_at_any("DEFAULT CHARACTER CHARSET COLLATE ENCRYPTION READ COMMENT");
    let name = if is_unnamed { session.database.clone() } else { session.name(&mut at)? };
    Ok(match verb {
        "CREATE" => Action::CreateDatabase { name, if_missing, options: at },
        "ALTER" => Action::AlterDatabase { name, options: at },
        _ => Action::DropDatabase(name),
    })
}

fn create_table<'a>(mut at: Cursor<'a>, whole: Cursor<'a>, session: &Session) -> DdlResult<Statement<'a>> {
    let if_missing = at.eat("IF NOT EXISTS");
    let id = session.table(&mut at)?;
    let mut inside = { at }.group().unwrap_or(at);
    let mut after = at;
    after.until("SELECT");
    let action = if inside.eat("LIKE") {
        Action::CopyTable { id, if_missing, model: session.table(&mut inside)? }
    } else if after.peek().is_some() {
        // A server that logs rows would have written CREATE TABLE ... SELECT as a plain definition.
        return Ok(Statement::Dml(vec![id]));
    } else {
        Action::CreateTable { id, if_missing, body: at }
    };
    Ok(Statement::Changes(vec![(action, whole.source().into())]))
}

fn skip_wait(at: &mut Cursor<'_>) {
    if !at.eat("NOWAIT") && at.eat("WAIT") {
        at.step();
    }
}

fn alter_table<'a>(mut at: Cursor<'a>, ignores_duplicates: bool, session: &Session) -> DdlResult<Action<'a>> {
    at.eat("IF EXISTS");
    let id = session.table(&mut at)?;
    let mut renamed = None;
    skip_wait(&mut at);
    for mut clause in at.list() {
        if clause.eat("RENAME") && !clause.is_at_any("COLUMN INDEX KEY") {
            clause.eat_any("TO AS =");
            renamed = Some(session.table(&mut clause)?);
        }
    }
    let mut moves_rows_of = Vec::new();
    // ALTER IGNORE deletes the rows that a new key finds twice.
    let adds_key = at.all_tokens().iter().any(|token| token.is_any("UNIQUE PRIMARY"));
    let moves_rows = |clause: Cursor<'_>| ROW_MOVES.iter().any(|words| clause.is_at(words));
    if (ignores_duplicates && adds_key) || at.list().any(moves_rows) {
        moves_rows_of.push(id.clone());
        let mut other = at;
        other.until("TABLE");
        if other.eat("TABLE") {
            moves_rows_of.push(session.table(&mut other)?);
        }
    }
    Ok(Action::AlterTable { id, clauses: at, renamed, moves_rows_of })
}

fn index<'a>(is_unique: bool, verb: &str, mut at: Cursor<'a>, session: &Session) -> DdlResult<Action<'a>> {
    let is_primary = verb == "DROP"
        && at.until("ON").all_tokens().last().is_some_and(|name| name.text.eq_ignore_ascii_case("PRIMARY"));
    at.until("ON");
    at.step();
    let id = session.table(&mut at)?;
    Ok(if is_primary { Action::DropPrimaryKey(id) } else { Action::Index { id, is_unique, columns: at } })
}

fn drop_tables<'a>(mut at: Cursor<'a>, session: &Session) -> DdlResult<Statement<'a>> {
    let verb = if at.eat("IF EXISTS") { "DROP TABLE IF EXISTS" } else { "DROP TABLE" };
    let drop = |mut name| {
        let id = session.table(&mut name)?;
        let ddl = format!("{verb} {}", id.quoted());
        Ok((Action::DropTable(id), ddl))
    };
    at.list().map(drop).collect::<DdlResult<_>>().map(Statement::Changes)
}

fn rename_tables<'a>(mut at: Cursor<'a>, whole: Cursor<'a>, session: &Session) -> DdlResult<Statement<'a>> {
    at.eat("IF EXISTS");
    let verb = whole.source().strip_suffix(at.source()).unwrap_or_default();
    let rename = |mut pair: Cursor<'a>| {
        let ddl = format!("{verb}{}", pair.source());
        let from = session.table(&mut pair)?;
        skip_wait(&mut pair);
        pair.eat("TO");
        Ok((Action::Rename { from, to: session.table(&mut pair)? }, ddl))
    };
    at.list().map(rename).collect::<DdlResult<_>>().map(Statement::Changes)
}
