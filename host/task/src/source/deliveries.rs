//! Finds out where the records before a source's checkpoints went, for a plugin that asks.

use ferrule_data::StageOutput;
use ferrule_model::plugin::Checkpoint;
use ferrule_sandbox::{Deliveries, Delivery};
use ferrule_topics::Receipt;

/// Returns a receipt that also reports to `deliveries` when it resolves. `sent` has the records that it is for.
pub fn reporting(receipt: Receipt, sent: &StageOutput, checkpoints: &[Checkpoint], deliveries: Deliveries) -> Receipt {
    let record_count = sent.inputs.len();
    let mut awaited = Vec::new();
    for checkpoint in checkpoints.chunk_by(|one, next| one.records == next.records).map(|equal| &equal[0]) {
        // A transform may have dropped the record, or made several of it.
        let outputs_before = sent.inputs.partition_point(|&input| input < checkpoint.records);
        if let Some(index) = outputs_before.checked_sub(1).filter(|&last| sent.inputs[last] + 1 == checkpoint.records) {
            awaited.push((index, checkpoint.partition.clone(), checkpoint.offset.clone()));
        }
    }
    Box::pin(async move {
        let places = receipt.await?;
        // Rejected records may have no place, which would shift those of the others.
        if places.len() == record_count {
            let found = awaited.into_iter().map(|(index, partition, offset)| Delivery {
                partition,
                offset,
                topic_offset: places[index].1,
            });
            deliveries.add(found.filter(|delivery| delivery.topic_offset >= 0));
        }
        Ok(places)
    })
}
