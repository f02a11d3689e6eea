//! Log levels by dotted name, changed while the worker runs.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::RwLock;
use serde::Serialize;

use crate::error::{Result, WorkerError};
use crate::keys::is_under;
use crate::secrets::Secrets;

const ROOT: &str = "root";
const WORKER: &str = "ferrule.worker";
const INITIAL_LOGGERS: [&str; 5] = [ROOT, "ferrule.rest_api", "ferrule.sandbox", "ferrule.topics", WORKER];
/// These crates log under their own names. All of Ferrule's other libraries log as `ferrule.worker`.
const NAMED_CRATES: [&str; 8] = ["credentials", "data", "model", "odbc", "rest_api", "sandbox", "store", "topics"];
const MAX_LOGGERS: usize = 10_000;
const MAX_NAME_BYTES: usize = 1000;
/// Plugins' lines have this `tracing` target. They are filtered by class before they are emitted.
pub const PLUGIN_TARGET: &str = "plugin";

/// Log4j's levels, from the quietest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Level {
    Off,
    Fatal,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
    All,
}

impl FromStr for Level {
    type Err = WorkerError;

    fn from_str(text: &str) -> Result<Self> {
        let levels = [Self::Off, Self::Fatal, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace, Self::All];
        let level = levels.into_iter().find(|level| format!("{level:?}").eq_ignore_ascii_case(text));
        level.ok_or_else(|| WorkerError::NotFound(format!("invalid log level '{text}'.")))
    }
}

#[derive(Clone, Copy, Debug, Serialize, utoipa::ToSchema)]
pub struct Logger {
    pub level: Level,
    /// Milliseconds since 1970.
    pub last_modified: Option<u64>,
}

/// The level of each logger, and the secrets that no log line may show. A plugin's logger is named after its class.
pub struct Loggers {
    levels: RwLock<BTreeMap<String, Logger>>,
    /// Secrets are listed by connector, and the worker's under `None`, until their owner drops them.
    secrets: RwLock<BTreeMap<Option<String>, Vec<Weak<Secrets>>>>,
}

pub fn logger_of(metadata: &tracing::Metadata<'_>) -> String {
    let crate_name = metadata.target().split("::").next().unwrap_or_default();
    match crate_name.strip_prefix("ferrule_") {
        Some(name) if NAMED_CRATES.contains(&name) => format!("ferrule.{name}"),
        Some(_) => WORKER.into(),
        None => crate_name.into(),
    }
}

/// A logger that has no level of its own has that of its nearest ancestor.
fn effective_level(loggers: &BTreeMap<String, Logger>, name: &str) -> Level {
    let mut ancestors = std::iter::successors(Some(name), |name| name.rsplit_once('.').map(|(parent, _)| parent));
    ancestors.find_map(|name| loggers.get(name)).unwrap_or(&loggers[ROOT]).level
}

impl Loggers {
    pub fn new(level: Level) -> Self {
        let levels = INITIAL_LOGGERS.map(|name| (name.into(), Logger { level, last_modified: None }));
        Self { levels: RwLock::new(levels.into()), secrets: RwLock::default() }
    }

    /// Hides `secrets` in the log for as long as the caller keeps them. With no connector, they are the worker's.
    pub fn add_secrets(&self, connector: Option<&str>, secrets: &Arc<Secrets>) {
        if secrets.is_empty() {
            return;
        }
        let mut all = self.secrets.write();
        all.retain(|_, sets| {
            sets.retain(|set| set.strong_count() > 0);
            !sets.is_empty()
        });
        all.entry(connector.map(Into::into)).or_default().push(Arc::downgrade(secrets));
    }

    /// Hides the worker's secrets, and those of the connector.
    pub fn redact(&self, connector: Option<&str>, text: &str) -> String {
        let all = self.secrets.read();
        let sets = [connector.map(Into::into), None].into_iter().filter_map(|owner| all.get(&owner)).flatten();
        let mut secrets = Secrets::default();
        for set in sets.filter_map(Weak::upgrade) {
            secrets.add_all(&set);
        }
        secrets.redact(text)
    }

    pub fn all(&self) -> BTreeMap<String, Logger> {
        self.levels.read().clone()
    }

    /// Sets a logger and those below it, and returns the ones that changed.
    pub fn set(&self, name: &str, level: Level) -> Result<Vec<String>> {
        let name = if name.eq_ignore_ascii_case(ROOT) { ROOT } else { name };
        let mut loggers = self.levels.write();
        if !loggers.contains_key(name) {
            if loggers.len() >= MAX_LOGGERS || name.len() > MAX_NAME_BYTES {
                let limits = format!("There may be {MAX_LOGGERS} loggers, with names of {MAX_NAME_BYTES} bytes");
                return Err(WorkerError::Invalid(limits));
            }
            let inherited = Logger { level: effective_level(&loggers, name), last_modified: None };
            loggers.insert(name.into(), inherited);
        }
        let last_modified = SystemTime::UNIX_EPOCH.elapsed().ok().map(|now| now.as_millis() as u64);
        let mut changed = Vec::new();
        for (other, logger) in loggers.iter_mut() {
            if (name == ROOT || is_under(other, name)) && logger.level != level {
                *logger = Logger { level, last_modified };
                changed.push(other.clone());
            }
        }
        drop(loggers);
        tracing::callsite::rebuild_interest_cache();
        Ok(changed)
    }

    pub fn is_enabled(&self, name: &str, level: tracing::Level) -> bool {
        let needed = match level {
            tracing::Level::ERROR => Level::Error,
            tracing::Level::WARN => Level::Warn,
            tracing::Level::INFO => Level::Info,
            tracing::Level::DEBUG => Level::Debug,
            tracing::Level::TRACE => Level::Trace,
        };
        effective_level(&self.levels.read(), name) >= needed
    }

    /// Filters for `tracing`. Outside libraries may log only warnings and errors, since their details may hold secrets.
    pub fn admits(&self, metadata: &tracing::Metadata<'_>) -> bool {
        let logger = logger_of(metadata);
        let level = *metadata.level();
        match logger.as_str() {
            PLUGIN_TARGET => true,
            own if own.starts_with("ferrule") => metadata.is_span() || self.is_enabled(own, level),
            _ => level <= tracing::Level::WARN && self.is_enabled(ROOT, level),
        }
    }
}
