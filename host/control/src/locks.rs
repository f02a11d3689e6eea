//! Locks by connector name, so that this worker makes one change to a connector at a time.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

type NameMutex = Arc<tokio::sync::Mutex<()>>;

/// A name is in the map only while its lock is held or awaited, so the work in progress bounds the map.
#[derive(Clone, Default)]
pub struct ConnectorLocks(Arc<Mutex<HashMap<String, LockEntry>>>);

#[derive(Default)]
struct LockEntry {
    mutex: NameMutex,
    users: usize,
}

/// Dropping it unlocks the connector.
pub struct ConnectorLock {
    _guard: OwnedMutexGuard<()>,
    user: LockUser,
}

/// Keeps a name in the map.
struct LockUser {
    locks: ConnectorLocks,
    name: String,
}

impl ConnectorLocks {
    pub async fn lock(&self, name: &str) -> ConnectorLock {
        let (user, mutex) = self.register(name);
        ConnectorLock { _guard: mutex.lock_owned().await, user }
    }

    pub fn try_lock(&self, name: &str) -> Option<ConnectorLock> {
        let (user, mutex) = self.register(name);
        Some(ConnectorLock { _guard: mutex.try_lock_owned().ok()?, user })
    }

    fn register(&self, name: &str) -> (LockUser, NameMutex) {
        let mut entries = self.0.lock();
        let entry = entries.entry(name.into()).or_default();
        entry.users += 1;
        (LockUser { locks: self.clone(), name: name.into() }, entry.mutex.clone())
    }
}

impl ConnectorLock {
    pub fn name(&self) -> &str {
        &self.user.name
    }
}

impl Drop for LockUser {
    fn drop(&mut self) {
        let mut entries = self.locks.0.lock();
        let Some(entry) = entries.get_mut(&self.name) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            entries.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_name_has_one_holder_and_is_forgotten_when_nobody_wants_it() {
        let locks = ConnectorLocks::default();
        let first = locks.try_lock("a").unwrap();
        assert!(locks.try_lock("b").is_some());
        assert!(locks.lock("a").now_or_never().is_none());

        let mut waiting = Box::pin(locks.lock("a"));
        assert!((&mut waiting).now_or_never().is_none());
        drop(first);
        assert!(locks.try_lock("a").is_none());
        assert_eq!(waiting.now_or_never().unwrap().name(), "a");
        assert!(locks.0.lock().is_empty());
    }
}
