//! Follows DDL as far as it bears on columns and keys.
//!
//! A statement that is not understood for certain makes its table unknown, which matters only if a captured row follows.

mod alter;
mod column;
mod filling;
mod foreign_keys;
mod statement;
mod table;
#[cfg(test)]
mod tests;
mod tokens;
mod types;

use std::rc::Rc;

use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use jiff::tz::TimeZone;

use self::table::CharsetOption;
use crate::columns::definition::{Definition, TableId};
use crate::state::SchemaHistory;

pub use foreign_keys::{ForeignKey, ReferentialAction, foreign_keys};
pub use statement::{Action, Statement};
pub use tokens::Tokens;

/// The settings under which a statement ran.
#[derive(Clone)]
pub struct Session {
    pub database: String,
    pub sql_mode: u64,
    pub server_charset: Option<String>,
    pub zone: TimeZone,
    pub started_at: jiff::Timestamp,
    pub folds_names: bool,
    /// Whether BOOLEAN is a type of its own, as for Debezium. To the server it is a TINYINT, which may hold 2.
    pub has_booleans: bool,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            database: String::new(),
            sql_mode: 0,
            server_charset: None,
            zone: TimeZone::UTC,
            started_at: jiff::Timestamp::UNIX_EPOCH,
            folds_names: false,
            has_booleans: false,
        }
    }
}

/// The error says why a statement is not understood.
pub type DdlResult<T> = Result<T, String>;

/// Parses the answer to `SHOW CREATE TABLE`.
pub fn parse_create_table(ddl: &str, database_charset: Option<&str>) -> DdlResult<Definition> {
    let session = Session::default();
    let tokens = Tokens::new(ddl, 0);
    match Statement::parse(&tokens, &session) {
        Statement::Changes(ref changes) if let [(Action::CreateTable { body, .. }, _)] = &changes[..] => {
            let mut definition = table::create(*body, database_charset, &session)?;
            // The server shows an emoji as a `?`, so no label with one can be trusted here.
            for column in &mut definition.columns {
                column.checked_labels.clear();
            }
            Ok(definition)
        }
        _ => Err("it does not create a table".into()),
    }
}

/// Stores the definition, or else marks the table as unknown.
fn store(history: &mut SchemaHistory, id: &TableId, definition: DdlResult<Rc<Definition>>) {
    if let Err(reason) = &definition {
        let was_unknown = history.has(id) && history.get(id).is_none();
        let level = if was_unknown { Level::Debug } else { Level::Info };
        runtime::log(level, format!("the definition of {id} will be read from the server if it is needed: {reason}"));
    }
    history.set(id, definition.ok());
}

/// Returns whether the action may have changed a definition.
pub fn apply(history: &mut SchemaHistory, action: &Action<'_>, session: &Session) -> bool {
    let known = |history: &SchemaHistory, id: &TableId| {
        history.get(id).cloned().ok_or_else(|| format!("that of {id} was not known"))
    };
    match action {
        Action::CreateDatabase { name, if_missing: true, .. } if history.charset(name).is_some() => return false,
        Action::CreateDatabase { name, options, .. } => {
            history.drop_database(name);
            history.set_charset(
                name,
                table::charset_option(*options).and_then(CharsetOption::into_name).or(session.server_charset.clone()),
            );
        }
        Action::AlterDatabase { name, options } => match table::charset_option(*options) {
            Some(charset) => history.set_charset(name, charset.into_name().or(session.server_charset.clone())),
            None => return false,
        },
        Action::DropDatabase(name) => history.drop_database(name),
        Action::CreateTable { id, if_missing: true, .. } | Action::CopyTable { id, if_missing: true, .. }
            if history.has(id) =>
        {
            return false;
        }
        Action::CreateTable { id, body, .. } => {
            store(history, id, table::create(*body, history.charset(&id.database), session).map(Rc::new))
        }
        Action::CopyTable { id, model, .. } => store(history, id, known(history, model)),
        Action::AlterTable { id, clauses, renamed, .. } => {
            let altered =
                known(history, id).and_then(|old| alter::alter(&old, *clauses, history.charset(&id.database), session));
            store(history, id, altered.map(Rc::new));
            if let Some(to) = renamed {
                apply(history, &Action::Rename { from: id.clone(), to: to.clone() }, session);
            }
        }
        Action::Index { id, is_unique: true, columns } => {
            let old = known(history, id);
            let new = old.clone().and_then(|old| table::with_unique_key(&old, *columns)).map(Rc::new);
            if new == old {
                return false;
            }
            store(history, id, new);
        }
        Action::DropPrimaryKey(id) => store(
            history,
            id,
            known(history, id)
                .map(|old| Definition { key: Vec::new(), has_primary_key: false, ..(*old).clone() }.into()),
        ),
        Action::Rename { from, to } => {
            let moved = history.remove(from);
            history.set(to, moved);
        }
        Action::DropTable(id) => {
            history.remove(id);
        }
        Action::Index { .. } | Action::Truncate(_) | Action::Other => return false,
    }
    true
}
