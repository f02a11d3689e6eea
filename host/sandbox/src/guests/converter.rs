//! The calls into a converter.

use std::sync::Arc;

use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::config::Settings;
use ferrule_model::plugin::Rejection;
use ferrule_model::{Batch, wire};

use super::convert::{pairs, receive_batch, receive_rejections};
use super::instance::Instance;
use crate::bindings::guest::converter::{self, RecordPart};
use crate::bindings::host::records;
use crate::fault::Fault;
use crate::imports::schema_registry::SchemaRegistry;
use crate::sandbox::Sandbox;

pub struct ConverterGuest {
    sandbox: Sandbox,
    exports: converter::Guest,
    sender: wire::Sender,
    receiver: wire::Receiver,
}

pub struct Converted {
    /// It has one record for each input that was not rejected. Their headers are bytes or null.
    pub batch: Batch,
    pub rejections: Vec<Rejection>,
}

/// Text is what a topic holds too, and Python and JavaScript send a string in that encoding.
fn is_for_topic(slot: &Slot) -> bool {
    slot.encoding != Encoding::Msgpack
}

impl ConverterGuest {
    pub fn new(Instance { mut sandbox }: Instance) -> Result<Self, Fault> {
        let exports = sandbox.exports()?;
        Ok(Self { sandbox, exports, sender: wire::Sender::default(), receiver: wire::Receiver::default() })
    }

    pub async fn start(
        &mut self,
        config: &Settings,
        is_for_keys: bool,
        registry: Option<Arc<dyn SchemaRegistry>>,
    ) -> Result<(), Fault> {
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        store.data_mut().schema_registry.served = registry;
        let part = if is_for_keys { RecordPart::Key } else { RecordPart::Value };
        caller.try_call("start", self.exports.call_start(store, &spec.class, &pairs(config), part)).await
    }

    /// The input is unchanged when this returns, also with an error. If the call is cancelled, it has lost its data.
    pub async fn write(&mut self, input: &mut Batch) -> Result<Converted, Fault> {
        let lent = records::Batch::from(self.sender.lend(input));
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let written = caller.try_call("to-topic", self.exports.call_to_topic(store, &lent)).await;
        input.data = lent.data;
        let written = self.receive(written?, input.len())?;
        if !written.batch.records.iter().all(|record| is_for_topic(&record.value)) {
            return Err(Fault::Breach("what it writes for a topic must be bytes, text or null".into()));
        }
        Ok(written)
    }

    /// Treats the input as [`Self::write`] does.
    pub async fn read(&mut self, input: &mut Batch) -> Result<Converted, Fault> {
        let lent = records::Batch::from(self.sender.lend(input));
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let read = caller.try_call("from-topic", self.exports.call_from_topic(store, &lent)).await;
        input.data = lent.data;
        self.receive(read?, input.len())
    }

    fn receive(&mut self, converted: converter::Converted, inputs: usize) -> Result<Converted, Fault> {
        let batch = receive_batch(&mut self.receiver, converted.batch)?;
        let rejections = receive_rejections(converted.rejections, inputs)?;
        if batch.len() + rejections.len() != inputs {
            return Err(Fault::Breach("each input must have one output, or be rejected".into()));
        }
        if !batch.headers.iter().all(|header| is_for_topic(&header.value)) {
            return Err(Fault::Breach("a header that it adds must be bytes, text or null".into()));
        }
        Ok(Converted { batch, rejections })
    }
}
