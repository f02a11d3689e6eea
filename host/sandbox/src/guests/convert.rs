//! Converts and checks the values that several exports have in common.

use std::fmt::Display;

use ferrule_model::config::Settings;
use ferrule_model::plugin::Rejection;
use ferrule_model::{Batch, wire};

use crate::bindings::convert_all;
use crate::bindings::host::records;
use crate::fault::{Fault, truncate_message};

pub fn pairs(settings: &Settings) -> Vec<(String, String)> {
    settings.clone().into_iter().collect()
}

pub fn receive_batch(receiver: &mut wire::Receiver, batch: records::Batch) -> Result<Batch, Fault> {
    receiver.receive(batch.into()).map_err(malformed_batch)
}

pub fn malformed_batch(reason: impl Display) -> Fault {
    Fault::Breach(format!("malformed batch: {reason}"))
}

/// Returns the rejections in the order of their records, with at most one for each record.
pub fn receive_rejections(rejections: Vec<records::Rejection>, batch_len: usize) -> Result<Vec<Rejection>, Fault> {
    let mut rejections: Vec<Rejection> = convert_all(rejections);
    rejections.sort_by_key(|rejection| rejection.index);
    rejections.dedup_by_key(|rejection| rejection.index);
    for rejection in &mut rejections {
        truncate_message(&mut rejection.message);
    }
    match rejections.last() {
        Some(last) if last.index as usize >= batch_len => {
            Err(Fault::Breach(format!("it rejected record {} of a batch of {batch_len}", last.index)))
        }
        _ => Ok(rejections),
    }
}
