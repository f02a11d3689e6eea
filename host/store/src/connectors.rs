//! Connectors' configs and target states.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::table::{Table, Transaction};
use crate::{Author, History, HistoryChange, Result, Revision, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TargetState {
    Started,
    Paused,
    Stopped,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredConnector {
    pub name: String,
    /// The config is kept as it was sent, with its placeholders.
    pub config: IndexMap<String, String>,
    pub target: TargetState,
}

impl Store {
    pub async fn connectors(&self) -> Result<Vec<StoredConnector>> {
        self.engine.run(|db| db.scan(&Table::Connectors.key(&[]))).await
    }

    /// A changed config is added to the history in the same write.
    pub async fn put_connector(&self, connector: StoredConnector, author: Author) -> Result<()> {
        let job = move |db: &mut Transaction<'_>| {
            let (current, history) = history(db, &connector.name)?;
            let HistoryChange { added, dropped } = history.amend(current.as_ref(), &connector.config, author);
            for number in dropped {
                db.delete(revision_key(&connector.name, number));
            }
            for revision in &added {
                db.put(revision_key(&connector.name, revision.number), revision)?;
            }
            db.put(Table::Connectors.key(&[&connector.name]), &connector)
        };
        self.engine.run(job).await
    }

    /// Gives the current config, and the stored revisions.
    pub async fn history(&self, name: &str) -> Result<(Option<IndexMap<String, String>>, History)> {
        let name = name.to_owned();
        self.engine.run(move |db| history(db, &name)).await
    }

    /// The connector's offsets stay, so that a connector of the same name resumes.
    pub async fn delete_connector(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        let job = move |db: &mut Transaction<'_>| {
            let revisions: Vec<Revision> = db.scan(&Table::Revisions.key(&[&name]))?;
            revisions.iter().for_each(|revision| db.delete(revision_key(&name, revision.number)));
            db.delete(Table::Connectors.key(&[&name]));
            Ok(())
        };
        self.engine.run(job).await
    }
}

fn revision_key(name: &str, number: u64) -> Vec<u8> {
    Table::Revisions.key(&[name, &format!("{number:020}")])
}

fn history(db: &Transaction<'_>, name: &str) -> Result<(Option<IndexMap<String, String>>, History)> {
    let current: Option<StoredConnector> = db.get(&Table::Connectors.key(&[name]))?;
    Ok((current.map(|current| current.config), History(db.scan(&Table::Revisions.key(&[name]))?)))
}
