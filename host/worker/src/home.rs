//! Where a worker keeps what must outlast it: on its own disk, or in its cluster's topics.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_store::{Mailbox, Note, Store};

use crate::{Cluster, Result, Worker, WorkerError};

pub enum Home {
    Disk(Store),
    Cluster(Arc<Cluster>),
}

impl Worker {
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        match &self.home {
            Home::Disk(_) => None,
            Home::Cluster(cluster) => Some(cluster),
        }
    }

    /// In a cluster, fails with the worker to ask if this one lacks plugins of the config that another has.
    pub(crate) fn require_plugins(&self, config: &Settings) -> Result<()> {
        self.cluster().map_or(Ok(()), |cluster| cluster.require(self, |profile| profile.can_run(config)))
    }
}

impl Home {
    pub fn disk(&self) -> Result<&Store> {
        match self {
            Self::Disk(store) => Ok(store),
            Self::Cluster(_) => Err(WorkerError::Internal("In a cluster, only the leader stores connectors".into())),
        }
    }

    pub async fn add_dead_letters(&self, mailbox: Mailbox, first: i64, notes: Vec<Note>) -> Result<usize> {
        match self {
            Self::Disk(store) => Ok(store.add_dead_letters(mailbox, first, notes).await?),
            Self::Cluster(cluster) => cluster.add_dead_letters(mailbox, first, notes).await,
        }
    }

    pub async fn notes(&self, mailbox: &Mailbox, offsets: Range<i64>) -> Result<BTreeMap<i64, Note>> {
        match self {
            Self::Disk(store) => Ok(store.notes(mailbox, offsets).await?),
            Self::Cluster(cluster) => cluster.notes(mailbox, offsets).await,
        }
    }

    pub async fn replayed(&self, mailbox: &Mailbox) -> Result<i64> {
        match self {
            Self::Disk(store) => Ok(store.replayed(mailbox).await?),
            Self::Cluster(cluster) => cluster.replayed(mailbox).await,
        }
    }

    pub async fn mark_replayed(&self, mailbox: Mailbox, next_offset: i64) -> Result<()> {
        match self {
            Self::Disk(store) => Ok(store.mark_replayed(mailbox, next_offset).await?),
            Self::Cluster(cluster) => cluster.mark_replayed(mailbox, next_offset).await,
        }
    }
}
