//! Connectors' configs and target states.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::table::{Table, Transaction};
use crate::{Result, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TargetState {
    Started,
    Paused,
    Stopped,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredConnector {
    pub name: String,
    /// As it was sent.
    pub config: IndexMap<String, String>,
    pub target: TargetState,
}

impl Store {
    pub async fn connectors(&self) -> Result<Vec<StoredConnector>> {
        self.engine.run(|db| db.scan(&Table::Connectors.key(&[]))).await
    }

    pub async fn put_connector(&self, connector: StoredConnector) -> Result<()> {
        self.engine.run(move |db| db.put(Table::Connectors.key(&[&connector.name]), &connector)).await
    }

    /// Its offsets stay, so that a connector of the same name resumes.
    pub async fn delete_connector(&self, name: &str) -> Result<()> {
        let key = Table::Connectors.key(&[name]);
        let job = move |db: &mut Transaction<'_>| {
            db.delete(key);
            Ok(())
        };
        self.engine.run(job).await
    }
}
