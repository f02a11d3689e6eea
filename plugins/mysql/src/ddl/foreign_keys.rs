//! Parses the foreign keys in the answer to `SHOW CREATE TABLE`.

use super::Session;
use super::statement::{Action, Statement};
use super::tokens::{Cursor, Tokens};
use crate::columns::definition::TableId;

/// What a change to the parent does to the child's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReferentialAction {
    Nothing,
    Cascade,
    SetNull,
}

pub struct ForeignKey {
    pub name: String,
    pub parent: TableId,
    /// Each column of the child with the parent's that it refers to.
    pub columns: Vec<(String, String)>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// The session's database must be the table's.
pub fn foreign_keys(ddl: &str, session: &Session) -> Vec<ForeignKey> {
    let tokens = Tokens::new(ddl, 0);
    let Statement::Changes(changes) = Statement::parse(&tokens, session) else { return Vec::new() };
    let [(Action::CreateTable { body, .. }, _)] = &changes[..] else { return Vec::new() };
    let mut body = *body;
    body.group().into_iter().flat_map(Cursor::list).filter_map(|part| foreign_key(part, session)).collect()
}

fn names(at: &mut Cursor<'_>) -> Option<Vec<String>> {
    at.group()?.list().map(|mut part| part.name().ok()).collect()
}

fn foreign_key(mut at: Cursor<'_>, session: &Session) -> Option<ForeignKey> {
    if !at.eat("CONSTRAINT") {
        return None;
    }
    let name = at.name().ok()?;
    if !at.eat("FOREIGN KEY") {
        return None;
    }
    let own = names(&mut at)?;
    if !at.eat("REFERENCES") {
        return None;
    }
    let parent = session.table(&mut at).ok()?;
    let columns = own.into_iter().zip(names(&mut at)?).collect();
    let action_on = |event: &str| {
        let mut rest = at;
        rest.until(event);
        rest.step();
        if rest.eat("CASCADE") {
            ReferentialAction::Cascade
        } else if rest.eat("SET") {
            ReferentialAction::SetNull
        } else {
            ReferentialAction::Nothing
        }
    };
    Some(ForeignKey { name, parent, columns, on_delete: action_on("DELETE"), on_update: action_on("UPDATE") })
}
