//! The last configs of deleted connectors, which are kept until what they have left on their servers is gone.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::table::{Table, Transaction};
use crate::{Result, Store};

#[derive(Clone, Serialize, Deserialize)]
pub struct DeletedConnector {
    pub name: String,
    /// The time of the deletion tells apart connectors that had the same name.
    pub time_ms: i64,
    pub config: IndexMap<String, String>,
}

fn key(name: &str, time_ms: i64) -> Vec<u8> {
    Table::DeletedConnector.key(&[name, &time_ms.to_string()])
}

impl Store {
    pub async fn deleted_connectors(&self) -> Result<Vec<DeletedConnector>> {
        self.engine.run(|db| db.scan(&Table::DeletedConnector.key(&[]))).await
    }

    pub async fn put_deleted_connector(&self, deleted: DeletedConnector) -> Result<()> {
        self.engine.run(move |db| db.put(key(&deleted.name, deleted.time_ms), &deleted)).await
    }

    pub async fn forget_deleted_connector(&self, name: &str, time_ms: i64) -> Result<()> {
        let key = key(name, time_ms);
        let job = move |db: &mut Transaction<'_>| {
            db.delete(key);
            Ok(())
        };
        self.engine.run(job).await
    }
}
