//! Converts and transforms a sink's records. Under load, the next batch is prepared while the plugin takes the last.

use std::sync::Arc;

use ferrule_data::StageOutput;
use ferrule_data::converters::Direction;
use ferrule_topics::Fetched;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::convert::Conversion;
use crate::error::{ConvertError, TaskError};
use crate::monitor::Monitor;
use crate::transforms::TransformChain;

struct Stages {
    conversion: Conversion,
    transforms: TransformChain,
}

impl Stages {
    async fn apply(&mut self, Fetched { batch, offsets }: &Fetched) -> Result<StageOutput, ConvertError> {
        let mut flow = self.conversion.apply(Direction::FromTopic, batch).await?;
        self.transforms.apply(&mut flow, offsets).await?;
        Ok(flow)
    }
}

pub struct Preparer {
    stages: Arc<Mutex<Stages>>,
    monitor: Arc<Monitor>,
    /// Dropping the preparer cancels its work in the background.
    cancel: DropGuard,
}

/// A batch that is being prepared in the background. Dropping this does not stop the work, since a transform that was
/// interrupted could not be called again.
pub struct Preparing(JoinHandle<Option<Result<StageOutput, ConvertError>>>);

impl Preparing {
    pub async fn finish(self) -> Result<StageOutput, ConvertError> {
        self.0.await.ok().flatten().unwrap_or_else(|| Err(ConvertError::Task(TaskError::internal())))
    }
}

impl Preparer {
    pub fn new(conversion: Conversion, transforms: TransformChain, monitor: Arc<Monitor>) -> Self {
        let stages = Arc::new(Mutex::new(Stages { conversion, transforms }));
        Self { stages, monitor, cancel: CancellationToken::new().drop_guard() }
    }

    pub async fn prepare(&self, fetched: &Fetched) -> Result<StageOutput, ConvertError> {
        self.stages.lock().await.apply(fetched).await
    }

    pub async fn prepare_in_background(&self, fetched: Arc<Fetched>) -> Preparing {
        let mut stages = self.stages.clone().lock_owned().await;
        let monitor = self.monitor.clone();
        let cancel = self.cancel.token().clone();
        let work = async move { cancel.run_until_cancelled(monitor.count_cpu(stages.apply(&fetched))).await };
        let work = work.in_current_span();
        // A tokio task would be queued on this thread, behind the plugin, which costs a sink with transforms a fifth of its rate.
        Preparing(tokio::task::spawn_blocking(move || tokio::runtime::Handle::current().block_on(work)))
    }
}
