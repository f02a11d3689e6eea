//! The calls that read a source's rows for a verification.

use ferrule_model::config::Settings;
use ferrule_model::verification::Keys;
use ferrule_model::{Batch, wire};

use super::convert::{pairs, receive_batch};
use super::instance::Instance;
use crate::bindings::guest::row_reader;
use crate::fault::Fault;
use crate::sandbox::Sandbox;

const MAX_COLLECTIONS: usize = 200_000;
const MAX_NAME_BYTES: usize = 1000;
const MAX_CURSOR_BYTES: usize = 64 << 10;

/// The same few rows, under different circumstances.
pub struct RowSample {
    pub as_read: Batch,
    pub as_changed: Batch,
    /// The collection has no rows, so the records are deletes.
    pub is_empty: bool,
    pub estimated_rows: Option<u64>,
    pub has_secret_cursors: bool,
}

pub struct RowReaderGuest {
    /// What the connector captures.
    pub collections: Vec<String>,
    sandbox: Sandbox,
    exports: row_reader::Guest,
    receiver: wire::Receiver,
}

impl RowReaderGuest {
    /// Returns `None` if the source cannot be verified.
    pub async fn start(Instance { mut sandbox }: Instance, config: &Settings) -> Result<Option<Self>, Fault> {
        let Some(exports) = sandbox.optional_exports::<row_reader::Guest>()? else { return Ok(None) };
        let Sandbox { store, caller, spec, .. } = &mut sandbox;
        let started = caller.try_call("start", exports.call_start(store, &spec.class, &pairs(config))).await?;
        let Some(collections) = started else { return Ok(None) };
        if collections.len() > MAX_COLLECTIONS || collections.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            let limits = format!("it may name at most {MAX_COLLECTIONS} collections, of {MAX_NAME_BYTES} bytes each");
            return Err(Fault::Breach(limits));
        }
        Ok(Some(Self { collections, sandbox, exports, receiver: wire::Receiver::default() }))
    }

    pub async fn sample(&mut self, collection: &str) -> Result<RowSample, Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let sample = caller.try_call("take-sample", self.exports.call_take_sample(store, collection)).await?;
        let as_read = receive_batch(&mut self.receiver, sample.as_read)?;
        let as_changed = receive_batch(&mut self.receiver, sample.as_changed)?;
        if as_read.len() != as_changed.len() {
            return Err(Fault::Breach("the two batches of its sample differ in length".into()));
        }
        let row_reader::Sample { is_empty, estimated_rows, has_secret_cursors, .. } = sample;
        Ok(RowSample { as_read, as_changed, is_empty, estimated_rows, has_secret_cursors })
    }

    /// Returns the rows after the cursor, and the next cursor unless they are the last.
    pub async fn read(
        &mut self,
        collection: &str,
        cursor: Option<&str>,
        max_rows: u32,
    ) -> Result<(Batch, Option<String>), Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let (batch, next) =
            caller.try_call("read", self.exports.call_read(store, collection, cursor, max_rows)).await?;
        if next.as_deref().is_some_and(|next| next.len() > MAX_CURSOR_BYTES || Some(next) == cursor) {
            return Err(Fault::Breach(format!("a cursor must move on, and have at most {MAX_CURSOR_BYTES} bytes")));
        }
        Ok((receive_batch(&mut self.receiver, batch)?, next))
    }

    /// Returns the indices of the keys that may have no row.
    pub async fn unknown_keys(&mut self, collection: &str, keys: &Keys) -> Result<Vec<u32>, Fault> {
        let keys = keys.clone().into();
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("unknown-keys", self.exports.call_unknown_keys(store, collection, &keys)).await
    }

    /// Returns the rows that have these keys, and a delete for each key that has none.
    pub async fn look_up(&mut self, collection: &str, keys: &Keys) -> Result<Batch, Fault> {
        let keys = keys.clone().into();
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let batch = caller.try_call("look-up", self.exports.call_look_up(store, collection, &keys)).await?;
        receive_batch(&mut self.receiver, batch)
    }

    pub async fn resend_signal(&mut self, collection: &str, keys: &Keys) -> Result<String, Fault> {
        let keys = keys.clone().into();
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("resend-signal", self.exports.call_resend_signal(store, collection, &keys)).await
    }

    pub async fn catch_up_signal(&mut self, id: &str) -> Result<String, Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.call("catch-up-signal", self.exports.call_catch_up_signal(store, id)).await
    }
}
