//! Where a source task's settled checkpoints go.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_store::{PositionUpdate, Store};

use super::exactly_once::Transactions;
use super::{Context, Ending, interrupted};
use crate::cluster::{Journal, Lease};
use crate::positions::Positions;

pub enum Keeper {
    Disk(Store, String),
    Cluster(Journal, Arc<Lease>),
    /// They were committed with their records.
    Nowhere,
}

impl Keeper {
    /// With exactly-once, this fences the task's forerunners, so it comes before any position is read.
    pub async fn start(context: &Context) -> Result<(Self, Option<Transactions>), Ending> {
        let deployment = context.deployment();
        let (journal, (lease, unit)) = match (&deployment.positions, &deployment.held) {
            (Positions::Stored { store, connector }, _) => {
                return Ok((Self::Disk(store.clone(), connector.clone()), None));
            }
            (Positions::Shared(shared), held) => {
                (Journal::new(shared.clone()), held.as_ref().ok_or_else(super::internal_error)?)
            }
        };
        Ok(if context.worker.cluster().is_some_and(|cluster| cluster.config.exactly_once) {
            (Self::Nowhere, Some(Transactions::start(context, journal, lease, unit).await?))
        } else {
            (Self::Cluster(journal, lease.clone()), None)
        })
    }

    pub async fn store(&mut self, updates: &BTreeMap<String, PositionUpdate>) -> Result<(), Ending> {
        match self {
            Self::Disk(store, connector) => {
                let stored = store.checkpoint(connector, updates.clone()).await;
                stored.map_err(|error| Ending::Fail(format!("cannot store the offsets: {error}")))
            }
            Self::Cluster(journal, lease) => {
                journal.write(updates, |entries| lease.commit(entries)).await.map_err(interrupted)
            }
            Self::Nowhere => Ok(()),
        }
    }
}
