//! Marks dead letters as discarded, so that they are neither listed nor replayed. Their records stay in the topic.

use ferrule_config::{Result, WorkerError};
use ferrule_store::Handling;
use serde::Deserialize;

use super::dead_letters::{DeadLetterTopic, Place};
use super::replay::{await_causes, lock_dead_letters};
use crate::worker::Worker;

/// It has either `letters` or `all`.
#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiscardRequest {
    letters: Option<Vec<Place>>,
    /// Discards every letter that is waiting now.
    all: bool,
}

pub async fn discard(worker: &Worker, name: &str, request: DiscardRequest) -> Result<()> {
    if request.all == request.letters.is_some() {
        return Err(WorkerError::Invalid("Give either 'letters', or 'all' as true".into()));
    }
    let resolved = worker.control.view(name)?.resolved(&worker.services).await?;
    worker.control.require_connector_here(name).await?;
    let _lock = lock_dead_letters(worker, name)?;
    let topic = DeadLetterTopic::new(worker, name, &resolved.settings);
    let outcome = match &request.letters {
        Some(places) => discard_chosen(worker, name, &topic, places).await,
        None => discard_all(worker, name, &topic).await,
    };
    outcome.map_err(|error| error.map_message(|text| resolved.secrets.redact(text)))
}

async fn discard_chosen(worker: &Worker, name: &str, topic: &DeadLetterTopic<'_>, places: &[Place]) -> Result<()> {
    await_causes(&*worker.control, name).await?;
    for (partition, letters) in topic.read_chosen(places).await? {
        let handled = topic.with_marks(partition, &letters.records.offsets, Handling::Discarded).await?;
        topic.set_handled(partition, handled).await?;
    }
    tracing::info!(connector = name, "{} dead letters are discarded", places.len());
    Ok(())
}

async fn discard_all(worker: &Worker, name: &str, topic: &DeadLetterTopic<'_>) -> Result<()> {
    let end_offsets = topic.end_offsets().await?;
    await_causes(&*worker.control, name).await?;
    topic.mark_all_before(end_offsets, Handling::Discarded).await?;
    tracing::info!(connector = name, "all waiting dead letters are discarded");
    Ok(())
}
