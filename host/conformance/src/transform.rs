//! Checks that a transform can take the same records again.

use ferrule_model::Batch;
use ferrule_sandbox::TransformGuest;

use crate::plugin::TestedPlugin;
use crate::sink::require_none_rejected;
use crate::verdict::{Outcome, Verdict};

/// A transform holds no record between calls, so each input must have as many outputs each time.
pub async fn survives_redelivery(tested: &TestedPlugin, batch: &Batch) -> Outcome {
    let mut guest = TransformGuest::new(tested.instantiate(None).await?)?;
    guest.start(&tested.task_config).await?;
    if guest.side_request().await?.is_some() {
        guest.caught_up().await?;
    }
    let mut batch = batch.clone();
    let first = guest.apply(&mut batch).await?;
    let second = guest.apply(&mut batch).await?;
    require_none_rejected(&first.rejections)?;
    for datum in first.batch.iter().flat_map(|record| [record.key(), record.value()]) {
        datum.to_value().map_err(|error| Verdict::Failed(format!("an output is malformed: {error}")))?;
    }
    if first.inputs != second.inputs || !second.rejections.is_empty() {
        let first = first.inputs.len();
        let second = second.inputs.len();
        return Err(Verdict::Failed(format!("the same records gave {first} outputs, and then {second} or others")));
    }
    Ok(format!("{} records, twice", batch.len()))
}
