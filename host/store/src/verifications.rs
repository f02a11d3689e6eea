//! Each sink's last verification, as the JSON that the worker has made of it.

use crate::table::{Table, Transaction};
use crate::{Result, Store};

impl Store {
    pub async fn verification(&self, sink: &str) -> Result<Option<String>> {
        let key = Table::Verifications.key(&[sink]);
        self.engine.run(move |db| db.get(&key)).await
    }

    /// `None` forgets it.
    pub async fn set_verification(&self, sink: &str, json: Option<String>) -> Result<()> {
        let key = Table::Verifications.key(&[sink]);
        let job = move |db: &mut Transaction<'_>| {
            match json {
                Some(json) => db.put(key, &json)?,
                None => db.delete(key),
            }
            Ok(())
        };
        self.engine.run(job).await
    }
}
