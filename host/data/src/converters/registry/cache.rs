//! What a converter has worked out for each topic and schema.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Instant;

use ferrule_model::bytes::is_same;

use super::settings::RegistrySettings;

/// The whole cache is emptied when it is full or too old.
pub struct Cache<K, T> {
    entries: Vec<(String, K, T)>,
    positions: HashMap<String, HashMap<K, usize>>,
    /// The position of the entry that was used last. Most records need that one again.
    last: usize,
    since: Instant,
}

impl<K, T> Default for Cache<K, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), positions: HashMap::new(), last: 0, since: Instant::now() }
    }
}

impl<K: Clone + Eq + Hash, T> Cache<K, T> {
    #[inline]
    fn position(&self, topic: &str, key: &K) -> Option<usize> {
        match self.entries.get(self.last) {
            Some((last_topic, last_key, _)) if last_key == key && is_same(last_topic, topic) => Some(self.last),
            _ => self.positions.get(topic)?.get(key).copied(),
        }
    }

    #[inline]
    pub fn get(&mut self, topic: &str, key: &K, settings: &RegistrySettings) -> Option<&mut T> {
        if settings.latest_ttl.is_some_and(|limit| self.since.elapsed() > limit) {
            *self = Self::default();
        }
        self.last = self.position(topic, key)?;
        Some(&mut self.entries[self.last].2)
    }

    /// Adds or replaces an entry.
    pub fn put(&mut self, topic: &str, key: K, value: T, settings: &RegistrySettings) -> &mut T {
        if let Some(position) = self.position(topic, &key) {
            self.entries[position].2 = value;
            return &mut self.entries[position].2;
        }
        if self.entries.len() >= settings.cache_size {
            *self = Self::default();
        }
        self.positions.entry(topic.into()).or_default().insert(key.clone(), self.entries.len());
        &mut self.entries.push_mut((topic.into(), key, value)).2
    }
}
