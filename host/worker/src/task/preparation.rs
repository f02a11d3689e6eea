//! Converting and transforming a sink's records, which under load runs beside its guest.

use std::sync::Arc;

use ferrule_data::Mapped;
use ferrule_data::converters::Direction;
use ferrule_topics::Fetched;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::{Chain, Conversion, Ending, Monitor, internal_error};

/// The inner error is an outage of Schema Registry, after which the same records must come again.
type Prepared = Result<Result<Mapped, String>, Ending>;

struct Stages {
    conversion: Conversion,
    chain: Chain,
    monitor: Arc<Monitor>,
}

impl Stages {
    async fn apply(&mut self, Fetched { batch, offsets }: &Fetched) -> Prepared {
        match self.conversion.apply(Direction::FromTopic, batch, &self.monitor).await? {
            Ok(converted) => self.chain.apply(converted, offsets).await.map(Ok),
            outage => Ok(outage),
        }
    }
}

pub struct Preparer {
    stages: Arc<Mutex<Stages>>,
    ended: DropGuard,
}

/// Records that are being prepared on another thread. If it is dropped they still are, since a transform cannot be cut short.
pub struct Ahead(JoinHandle<Option<Prepared>>);

impl Preparer {
    pub fn new(conversion: Conversion, chain: Chain, monitor: Arc<Monitor>) -> Self {
        let stages = Arc::new(Mutex::new(Stages { conversion, chain, monitor }));
        Self { stages, ended: CancellationToken::new().drop_guard() }
    }

    pub async fn start(&self, fetched: Arc<Fetched>) -> Ahead {
        let (mut stages, ended) = (self.stages.clone().lock_owned().await, self.ended.token().clone());
        let work = async move {
            let monitor = stages.monitor.clone();
            ended.run_until_cancelled(monitor.timed(stages.apply(&fetched))).await
        };
        let work = work.in_current_span();
        // A tokio task would be queued on this thread, behind the guest.
        Ahead(tokio::task::spawn_blocking(move || Handle::current().block_on(work)))
    }

    /// `ahead` was started for these records.
    pub async fn finish(&self, fetched: &Fetched, ahead: Option<Ahead>) -> Prepared {
        match ahead {
            Some(Ahead(work)) => work.await.ok().flatten().ok_or_else(internal_error)?,
            None => self.stages.lock().await.apply(fetched).await,
        }
    }
}
