//! The state that source plugins store with their offsets.

use std::collections::BTreeMap;

/// The key is the connector.
#[derive(Default)]
pub struct PluginStates(BTreeMap<String, ConnectorState>);

#[derive(Default)]
struct ConnectorState {
    partitions: BTreeMap<String, PartitionState>,
    bytes: usize,
}

#[derive(Default)]
pub struct PartitionState {
    pub entries: BTreeMap<String, Vec<u8>>,
    /// The offset that the entries were stored with. It is `None` while they are being changed.
    pub offset: Option<String>,
}

impl PluginStates {
    pub fn get(&self, connector: &str, partition: &str) -> Option<&PartitionState> {
        self.0.get(connector)?.partitions.get(partition)
    }

    /// Returns the size of all the connector's keys and values.
    pub fn bytes(&self, connector: &str) -> usize {
        self.0.get(connector).map_or(0, |state| state.bytes)
    }

    pub fn set_entry(&mut self, connector: &str, partition: &str, key: String, value: Option<Vec<u8>>) {
        let state = self.0.entry(connector.into()).or_default();
        let entries = &mut state.partitions.entry(partition.into()).or_default().entries;
        if let Some(old) = entries.remove(&key) {
            state.bytes -= key.len() + old.len();
        }
        if let Some(value) = value {
            state.bytes += key.len() + value.len();
            entries.insert(key, value);
        }
        self.remove_if_empty(connector, partition);
    }

    pub fn set_offset(&mut self, connector: &str, partition: &str, offset: Option<String>) {
        let state = self.0.entry(connector.into()).or_default();
        state.partitions.entry(partition.into()).or_default().offset = offset;
        self.remove_if_empty(connector, partition);
    }

    fn remove_if_empty(&mut self, connector: &str, partition: &str) {
        let Some(ConnectorState { partitions, .. }) = self.0.get_mut(connector) else { return };
        if partitions.get(partition).is_some_and(|state| state.entries.is_empty() && state.offset.is_none()) {
            partitions.remove(partition);
        }
        if partitions.is_empty() {
            self.0.remove(connector);
        }
    }
}
