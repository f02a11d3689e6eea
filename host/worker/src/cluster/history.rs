//! Connectors' revisions. The leader writes each in one transaction with its config.

use ferrule_store::{Amendment, Author, History};

use super::mirror::Mirror;
use super::own::OwnKey;
use super::{Cluster, Entry};
use crate::config::ConnectorConfig;

impl Mirror {
    fn history(&self, name: &str) -> (Option<ConnectorConfig>, History) {
        let current = self.configs.connectors.get(name).map(|connector| connector.stored.config.clone());
        (current, History(self.revisions.get(name).into_iter().flat_map(|all| all.values().cloned()).collect()))
    }
}

fn key(connector: &str, number: u64) -> OwnKey {
    OwnKey::Revision { connector: connector.into(), number }
}

impl Cluster {
    /// The current config, and the stored revisions.
    pub(crate) fn history(&self, name: &str) -> (Option<ConnectorConfig>, History) {
        self.mirror.lock().history(name)
    }

    pub(super) fn revise(&self, mirror: &Mirror, name: &str, config: &ConnectorConfig, author: Author) -> Vec<Entry> {
        let (current, history) = mirror.history(name);
        let Amendment { added, dropped } = history.amend(current.as_ref(), config, author);
        let added = added.iter().map(|revision| key(name, revision.number).entry(&self.config, revision));
        added.chain(dropped.into_iter().map(|number| key(name, number).tombstone(&self.config))).collect()
    }

    pub(super) fn forget_revisions(&self, mirror: &Mirror, name: &str) -> Vec<Entry> {
        let numbers = mirror.revisions.get(name).into_iter().flat_map(|all| all.keys());
        numbers.map(|number| key(name, *number).tombstone(&self.config)).collect()
    }
}
