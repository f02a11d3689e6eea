//! Lets all clients with the same login share its token or credentials.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// Past this many logins all are forgotten, and each is fetched again when it is next needed.
const MAX_LOGINS: usize = 1000;

pub struct Shared<K, V>(Mutex<BTreeMap<K, V>>);

impl<K: Clone + Ord, V: Clone> Shared<K, V> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn get_or(&self, login: &K, make: impl FnOnce() -> V) -> V {
        let mut all = self.0.lock();
        if all.len() >= MAX_LOGINS && !all.contains_key(login) {
            all.clear();
        }
        all.entry(login.clone()).or_insert_with(make).clone()
    }

    pub fn forget(&self, login: &K) {
        self.0.lock().remove(login);
    }
}
