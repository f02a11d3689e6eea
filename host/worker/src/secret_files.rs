//! Restarts the connectors whose secret files have changed.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrule_control::{ControlPlane, Reloadable, Services};
use ferrule_model::config::{Settings, trim};
use ferrule_store::TargetState;
use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// This delay lets the writer of a file finish.
const DEBOUNCE: Duration = Duration::from_millis(300);
/// No events come from a network file system, or from a folder that was made anew.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
struct FileWatch {
    paths: BTreeSet<PathBuf>,
    _watcher: Option<RecommendedWatcher>,
}

pub async fn keep_watching(services: Arc<Services>, control: Arc<dyn ControlPlane>) {
    let mut watch = FileWatch::default();
    loop {
        let timeout = if watch.paths.is_empty() { Duration::MAX } else { POLL_INTERVAL };
        let _ = tokio::time::timeout(timeout, services.secrets_changed.notified()).await;
        tokio::time::sleep(DEBOUNCE).await;

        let mut users = Vec::new();
        let mut files = BTreeSet::new();
        for unit in control.reloadable().into_iter().filter(wants_reload) {
            let own_files = services.config.providers.files(&settings(&unit));
            if !own_files.is_empty() {
                files.extend(own_files);
                users.push(unit);
            }
        }
        let changed = services.secrets_changed.clone();
        watch = tokio::task::spawn_blocking(move || watch.update(&files, changed)).await.unwrap_or_default();
        for unit in users {
            restart_if_changed(&services, unit).await;
        }
    }
}

fn settings(unit: &Reloadable) -> Settings {
    unit.stored.config.clone().into_iter().collect()
}

fn wants_reload(unit: &Reloadable) -> bool {
    let action = unit.stored.config.get("config.action.reload");
    unit.stored.target == TargetState::Started && action.is_none_or(|action| trim(action) != "none")
}

async fn restart_if_changed(services: &Services, unit: Reloadable) {
    // The config itself has been edited, which restarts the unit with the latest secrets anyway.
    if unit.resolved.as_ref().is_some_and(|old| old.written != settings(&unit)) {
        return;
    }
    let latest = services.resolve(settings(&unit)).await;
    match (&unit.resolved, latest) {
        (None, Err(_)) => {}
        // A file that has gone, or has lost a key, may be half-way through a change.
        (Some(_), Err(error)) => tracing::warn!(connector = unit.stored.name, "keeps the secrets that it has. {error}"),
        (Some(old), Ok(new)) if old.settings == new.settings => {}
        (_, Ok(_)) => (unit.restart)(),
    }
}

impl FileWatch {
    /// This blocks.
    fn update(self, files: &BTreeSet<PathBuf>, changed: Arc<Notify>) -> Self {
        // Both paths of a file count, since a mounted secret is a link that is pointed elsewhere when it changes.
        let paths: BTreeSet<_> =
            files.iter().flat_map(|file| [std::path::absolute(file), file.canonicalize()]).flatten().collect();
        if paths == self.paths {
            return self;
        }
        Self { _watcher: watch_folders(paths.clone(), changed), paths }
    }
}

/// Watches the files' folders, since a file is often replaced and not written to.
fn watch_folders(files: BTreeSet<PathBuf>, changed: Arc<Notify>) -> Option<RecommendedWatcher> {
    let folders: BTreeSet<_> = files.iter().filter_map(|file| file.parent().map(PathBuf::from)).collect();
    if folders.is_empty() {
        return None;
    }
    let on_event = move |event: notify::Result<Event>| match event {
        Ok(Event { kind: EventKind::Access(_), .. }) => {}
        Ok(Event { kind: EventKind::Modify(ModifyKind::Data(_)), paths, .. })
            if !paths.iter().any(|path| files.contains(path)) => {}
        _ => changed.notify_one(),
    };
    let mut watcher = notify::recommended_watcher(on_event).ok()?;
    for folder in &folders {
        // A folder that cannot be watched is still polled.
        let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
    }
    Some(watcher)
}
