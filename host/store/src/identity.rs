//! Which Kafka cluster, or embedded topics, the stored offsets belong to.

use serde::{Deserialize, Serialize};

use crate::table::{Table, Transaction};
use crate::{Result, Store, StoreError};

#[derive(Serialize, Deserialize)]
struct Identity {
    mode: String,
    cluster_id: Option<String>,
}

impl Store {
    /// Records the mode at first use, and refuses another later. Returns the recorded cluster id.
    pub async fn claim_mode(&self, mode: &'static str) -> Result<Option<String>> {
        let key = Table::Identity.key(&[]);
        let job = move |db: &mut Transaction<'_>| match db.get::<Identity>(&key)? {
            None => db.put(key, &Identity { mode: mode.into(), cluster_id: None }).map(|()| None),
            Some(stored) if stored.mode == mode => Ok(stored.cluster_id),
            Some(stored) => Err(mismatch(&format!("{} topics", stored.mode), &format!("{mode} topics"))),
        };
        self.engine.run(job).await
    }

    /// Records the cluster at first use, and refuses another later.
    pub async fn claim_cluster(&self, mode: &'static str, id: String) -> Result<()> {
        let key = Table::Identity.key(&[]);
        let job = move |db: &mut Transaction<'_>| match db.get(&key)? {
            Some(Identity { cluster_id: Some(stored), .. }) if stored == id => Ok(()),
            Some(Identity { cluster_id: Some(stored), .. }) => {
                Err(mismatch(&format!("the Kafka cluster {stored}"), &format!("the cluster {id}")))
            }
            _ => db.put(key, &Identity { mode: mode.into(), cluster_id: Some(id) }),
        };
        self.engine.run(job).await
    }
}

fn mismatch(stored: &str, configured: &str) -> StoreError {
    StoreError::Refused(format!(
        "data.dir was used with {stored}, but this worker is configured for {configured}, which never got the records \
         that the stored offsets count as delivered. Set bootstrap.servers as it was, or use a new data.dir"
    ))
}
