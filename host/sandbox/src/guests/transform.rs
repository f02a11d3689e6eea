use ferrule_model::config::Settings;
use ferrule_model::plugin::Rejection;
use ferrule_model::{Batch, wire};

use super::{checked_rejections, not_exported};
use crate::bindings::guest::transform;
use crate::instance::{misfit, pairs};
use crate::{Fault, Instance};

pub struct TransformGuest {
    pub(super) instance: Instance,
    exports: transform::Guest,
    pub(super) sender: wire::Sender,
    receiver: wire::Receiver,
}

/// Each output has its input, in order. No input is both rejected and the cause of an output.
pub struct Transformed {
    pub batch: Batch,
    pub inputs: Vec<u32>,
    pub rejections: Vec<Rejection>,
}

impl TransformGuest {
    pub fn new(mut instance: Instance) -> Result<Self, Fault> {
        let indices = instance.code.transform.as_ref().ok_or_else(|| not_exported("transform"))?;
        let exports = indices.load(&mut instance.store, &instance.instance).map_err(misfit)?;
        Ok(Self { instance, exports, sender: wire::Sender::default(), receiver: wire::Receiver::default() })
    }

    pub async fn start(&mut self, config: &Settings) -> Result<(), Fault> {
        let Instance { store, referee, class, .. } = &mut self.instance;
        referee.fallible("start", self.exports.call_start(store, class, &pairs(config))).await
    }

    pub async fn apply(&mut self, batch: Batch) -> Result<Transformed, Fault> {
        let (given, Instance { store, referee, .. }) = (batch.len(), &mut self.instance);
        let answer = referee.fallible("apply", self.exports.call_apply(store, &self.sender.send(batch).into())).await?;
        let batch =
            self.receiver.receive(answer.batch.into()).map_err(|e| Fault::Breach(format!("malformed batch: {e}")))?;
        let (inputs, rejections) = (answer.inputs, checked_rejections(answer.rejections, given)?);
        let in_order = inputs.len() == batch.len()
            && inputs.is_sorted()
            && inputs.last().is_none_or(|&last| (last as usize) < given);
        if !in_order || rejections.iter().any(|rejection| inputs.binary_search(&rejection.index).is_ok()) {
            return Err(Fault::Breach("each output must name an input that was not rejected, in order".into()));
        }
        Ok(Transformed { batch, inputs, rejections })
    }
}
