//! The calls into a transform, and into its side input if it has one.

use ferrule_model::config::Settings;
use ferrule_model::plugin::{Rejection, Saved, SideRequest};
use ferrule_model::{Batch, wire};

use super::convert::{pairs, receive_batch, receive_rejections};
use super::instance::Instance;
use crate::bindings::guest::{side_input, transform};
use crate::bindings::host::records;
use crate::fault::{Fault, truncate_message};
use crate::sandbox::Sandbox;

const MAX_ENTRY_BYTES: usize = 64 << 20;

pub struct TransformGuest {
    sandbox: Sandbox,
    exports: transform::Guest,
    sender: wire::Sender,
    receiver: wire::Receiver,
}

pub struct Transformed {
    pub batch: Batch,
    /// For each output, this has the index of its input. The indices never decrease, and none was rejected.
    pub inputs: Vec<u32>,
    pub rejections: Vec<Rejection>,
}

impl TransformGuest {
    pub fn new(Instance { mut sandbox }: Instance) -> Result<Self, Fault> {
        let exports = sandbox.exports()?;
        Ok(Self { sandbox, exports, sender: wire::Sender::default(), receiver: wire::Receiver::default() })
    }

    pub async fn start(&mut self, config: &Settings) -> Result<(), Fault> {
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        caller.try_call("start", self.exports.call_start(store, &spec.class, &pairs(config))).await
    }

    /// The input is unchanged when this returns, also with an error. If the call is cancelled, it has lost its data.
    pub async fn apply(&mut self, input: &mut Batch) -> Result<Transformed, Fault> {
        let lent = records::Batch::from(self.sender.lend(input));
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let applied = caller.try_call("apply", self.exports.call_apply(store, &lent)).await;
        input.data = lent.data;

        let transform::Transformed { batch, inputs, rejections } = applied?;
        let batch = receive_batch(&mut self.receiver, batch)?;
        let rejections = receive_rejections(rejections, input.len())?;
        let is_in_order = inputs.len() == batch.len()
            && inputs.is_sorted()
            && inputs.last().is_none_or(|&last| (last as usize) < input.len());
        if !is_in_order || rejections.iter().any(|rejection| inputs.binary_search(&rejection.index).is_ok()) {
            return Err(Fault::Breach("each output must name an input that was not rejected, in order".into()));
        }
        Ok(Transformed { batch, inputs, rejections })
    }

    /// Returns `None` if the transform has no side input. `wit/transform.wit` explains this call and the ones below.
    pub async fn side_request(&mut self) -> Result<Option<SideRequest>, Fault> {
        let Some(exports) = self.sandbox.optional_exports::<side_input::Guest>()? else { return Ok(None) };
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let Some(mut request) = caller.call("request", exports.call_request(store)).await? else { return Ok(None) };
        truncate_message(&mut request.remedy);
        Ok(Some(request.into()))
    }

    pub async fn restore(&mut self, entry: &[u8]) -> Result<(), Fault> {
        let exports: side_input::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("restore", exports.call_restore(store, entry)).await
    }

    pub async fn put_side(&mut self, batch: Batch, offsets: &[i64]) -> Result<Saved, Fault> {
        let exports: side_input::Guest = self.sandbox.exports()?;
        let batch = self.sender.send(batch).into();
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let saved = caller.try_call("put", exports.call_put(store, &batch, offsets)).await?;
        check_entry_size(&saved.entry)?;
        Ok(saved.into())
    }

    pub async fn dump(&mut self, part: u32) -> Result<Option<Vec<u8>>, Fault> {
        let exports: side_input::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let entry = caller.call("dump", exports.call_dump(store, part)).await?;
        check_entry_size(entry.as_deref().unwrap_or_default())?;
        Ok(entry)
    }

    pub async fn waits_for(&mut self, offsets: &[String]) -> Result<Option<String>, Fault> {
        let exports: side_input::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let mut reason = caller.call("waits-for", exports.call_waits_for(store, offsets)).await?;
        if let Some(reason) = &mut reason {
            truncate_message(reason);
        }
        Ok(reason)
    }

    pub async fn caught_up(&mut self) -> Result<Saved, Fault> {
        let exports: side_input::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let saved = caller.try_call("caught-up", exports.call_caught_up(store)).await?;
        check_entry_size(&saved.entry)?;
        Ok(saved.into())
    }
}

fn check_entry_size(entry: &[u8]) -> Result<(), Fault> {
    if entry.len() > MAX_ENTRY_BYTES {
        return Err(Fault::Breach(format!("an entry of its state has more than {MAX_ENTRY_BYTES} bytes")));
    }
    Ok(())
}
