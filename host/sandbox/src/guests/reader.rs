use ferrule_model::config::Settings;
use ferrule_model::{Batch, wire};

use super::{malformed, not_exported};
use crate::bindings::guest::reader;
use crate::instance::{misfit, pairs};
use crate::{Fault, Instance};

pub(crate) struct ReaderGuest {
    instance: Instance,
    exports: reader::Guest,
    receiver: wire::Receiver,
}

impl ReaderGuest {
    pub(crate) async fn start(mut instance: Instance, config: &Settings) -> Result<Self, Fault> {
        let Instance { store, referee, class, code, instance: component } = &mut instance;
        let indices = code.reader.as_ref().ok_or_else(|| not_exported("reader"))?;
        let exports = indices.load(&mut *store, component).map_err(misfit)?;
        referee.fallible("a reader's start", exports.call_start(store, class, &pairs(config))).await?;
        Ok(Self { instance, exports, receiver: wire::Receiver::default() })
    }

    /// Gives its records and its note.
    pub(crate) async fn read(&mut self, order: &[u8], max_records: u32) -> Result<(Batch, Vec<u8>), Fault> {
        let Instance { store, referee, .. } = &mut self.instance;
        let (batch, note) = referee.fallible("a reader", self.exports.call_read(store, order, max_records)).await?;
        Ok((self.receiver.receive(batch.into()).map_err(malformed)?, note))
    }
}
