//! What the worker gives to each instance of a plugin.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::Error;
use ferrule_model::plugin::Position;

use crate::grants::Grants;
use crate::usage::Usage;

/// What an instance may use and reach, and where its reports go.
#[derive(Clone)]
pub struct Environment {
    pub grants: Arc<Grants>,
    pub limits: Limits,
    pub log: Log,
    pub usage: Arc<Usage>,
    /// Only a source has stored positions.
    pub positions: Option<Arc<dyn PositionReader>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: usize,
    /// The CPU time that one call may use.
    pub call_time: Duration,
}

pub type Log = Arc<dyn Fn(tracing::Level, &str) + Send + Sync>;

#[async_trait]
pub trait PositionReader: Send + Sync {
    async fn position(&self, partition: &str) -> Result<Option<Position>, Error>;
}

impl Environment {
    /// An environment with no grants, whose log lines are kept only at debug level.
    pub(crate) fn isolated(limits: Limits) -> Self {
        Self {
            grants: Grants::none(Arc::default()).into(),
            limits,
            log: Arc::new(|_, line| tracing::debug!("{line}")),
            usage: Arc::default(),
            positions: None,
        }
    }
}
