use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_model::plugin::Checkpoint;
use ferrule_model::{Batch, Error, wire};

use super::{malformed, not_exported};
use crate::bindings::guest::source;
use crate::imports::readers::Origin;
use crate::instance::{misfit, pairs};
use crate::{Fault, Instance, News};

pub struct SourceGuest {
    instance: Instance,
    exports: source::Guest,
    receiver: wire::Receiver,
}

/// The checkpoints are in order and within the batch. What they hold is not yet checked.
pub struct Polled {
    pub batch: Batch,
    pub checkpoints: Vec<Checkpoint>,
}

impl Polled {
    fn prepend(&mut self, mut first: Batch) {
        self.checkpoints.iter_mut().for_each(|checkpoint| checkpoint.records += first.len() as u32);
        self.batch.iter().for_each(|record| _ = first.push_copy(record));
        self.batch = first;
    }
}

impl SourceGuest {
    pub fn new(mut instance: Instance) -> Result<Self, Fault> {
        let indices = instance.code.source.as_ref().ok_or_else(|| not_exported("source"))?;
        let exports = indices.load(&mut instance.store, &instance.instance).map_err(misfit)?;
        Ok(Self { instance, exports, receiver: wire::Receiver::default() })
    }

    pub async fn start(&mut self, config: &Settings, news: &Arc<News>) -> Result<(), Fault> {
        let Instance { store, referee, class, code, .. } = &mut self.instance;
        let origin = Origin { code: code.clone(), class: class.clone(), config: config.clone() };
        store.data_mut().readers.origin = Some(origin.into());
        store.data_mut().news = Some((news.clone(), true));
        let started = referee.fallible("start", self.exports.call_start(&mut *store, class, &pairs(config))).await;
        store.data_mut().news = None;
        started
    }

    pub async fn poll(&mut self, max_records: u32, news: &Arc<News>) -> Result<Polled, Fault> {
        let Instance { store, referee, .. } = &mut self.instance;
        store.data_mut().news = Some((news.clone(), false));
        let polled = referee.fallible("poll", self.exports.call_poll(&mut *store, max_records)).await;
        store.data_mut().news = None;
        let source::Polled { batch, checkpoints } = polled?;
        let batch = self.receiver.receive(batch.into()).map_err(malformed)?;
        let places = checkpoints.iter().map(|checkpoint| checkpoint.records as usize);
        if !places.chain([batch.len()]).is_sorted() {
            return Err(malformed("a checkpoint is out of order, or past the last record"));
        }
        let mut polled = Polled { batch, checkpoints: checkpoints.into_iter().map(Into::into).collect() };
        if let Some(taken) = store.data_mut().readers.taken.take() {
            polled.prepend(taken);
        }
        Ok(polled)
    }

    /// Takes partitions and their offsets.
    pub async fn durable(&mut self, offsets: impl IntoIterator<Item = (String, String)>) -> Result<(), Fault> {
        let offsets = offsets.into_iter().map(|(partition, offset)| source::PartitionOffset { partition, offset });
        let (offsets, Instance { store, referee, .. }) = (offsets.collect::<Vec<_>>(), &mut self.instance);
        referee.fallible("durable", self.exports.call_durable(store, &offsets)).await
    }

    pub async fn keep_alive(&mut self) -> Result<(), Fault> {
        let Instance { store, referee, .. } = &mut self.instance;
        referee.fallible("keep-alive", self.exports.call_keep_alive(store)).await
    }

    pub async fn signal(&mut self, signal: &str) -> Result<(), Fault> {
        let Instance { store, referee, code, instance, .. } = &mut self.instance;
        let indices = code.signals.as_ref().ok_or_else(|| Error::bad_config("this connector takes no signals"))?;
        let exports = indices.load(&mut *store, instance).map_err(misfit)?;
        referee.fallible("signal", exports.call_signal(store, signal)).await
    }

    pub async fn stop(mut self) -> Result<(), Fault> {
        let Instance { store, referee, .. } = &mut self.instance;
        referee.call("stop", self.exports.call_stop(store)).await
    }

    /// Takes partitions and their new offsets.
    pub async fn alter_offsets(
        mut self,
        config: &Settings,
        changes: Vec<(Option<String>, Option<String>)>,
    ) -> Result<bool, Fault> {
        let changes = changes.into_iter().map(|(partition, offset)| source::OffsetChange { partition, offset });
        let (changes, Instance { store, referee, class, .. }) = (changes.collect::<Vec<_>>(), &mut self.instance);
        referee.fallible("alter-offsets", self.exports.call_alter_offsets(store, class, &pairs(config), &changes)).await
    }
}
