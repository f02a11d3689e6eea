use ferrule_model::Batch;
use ferrule_model::plugin::{Saved, SideRequest};

use super::{TransformGuest, not_exported};
use crate::bindings::guest::side_input;
use crate::instance::{misfit, shorten};
use crate::{Fault, Instance};

const MAX_ENTRY_BYTES: usize = 64 << 20;

fn check_entry(entry: &[u8]) -> Result<(), Fault> {
    let too_large = || Fault::Breach(format!("an entry of its state has more than {MAX_ENTRY_BYTES} bytes"));
    (entry.len() <= MAX_ENTRY_BYTES).then_some(()).ok_or_else(too_large)
}

impl TransformGuest {
    fn side_input(&mut self) -> Result<side_input::Guest, Fault> {
        let Instance { code, store, instance, .. } = &mut self.instance;
        code.side_input.as_ref().ok_or_else(|| not_exported("side-input"))?.load(store, instance).map_err(misfit)
    }

    pub async fn side_request(&mut self) -> Result<Option<SideRequest>, Fault> {
        if self.instance.code.side_input.is_none() {
            return Ok(None);
        }
        let (exports, Instance { store, referee, .. }) = (self.side_input()?, &mut self.instance);
        let mut request = referee.call("request", exports.call_request(store)).await?;
        request.iter_mut().for_each(|request| shorten(&mut request.remedy));
        Ok(request.map(Into::into))
    }

    pub async fn restore(&mut self, entry: &[u8]) -> Result<(), Fault> {
        let (exports, Instance { store, referee, .. }) = (self.side_input()?, &mut self.instance);
        referee.fallible("restore", exports.call_restore(store, entry)).await
    }

    pub async fn put_side(&mut self, batch: Batch, offsets: &[i64]) -> Result<Saved, Fault> {
        let (exports, batch) = (self.side_input()?, self.sender.send(batch).into());
        let Instance { store, referee, .. } = &mut self.instance;
        let saved = referee.fallible("put", exports.call_put(store, &batch, offsets)).await?;
        check_entry(&saved.entry).map(|()| saved.into())
    }

    pub async fn dump(&mut self, part: u32) -> Result<Option<Vec<u8>>, Fault> {
        let (exports, Instance { store, referee, .. }) = (self.side_input()?, &mut self.instance);
        let entry = referee.call("dump", exports.call_dump(store, part)).await?;
        check_entry(entry.as_deref().unwrap_or_default()).map(|()| entry)
    }

    pub async fn waits_for(&mut self, offsets: &[String]) -> Result<Option<String>, Fault> {
        let (exports, Instance { store, referee, .. }) = (self.side_input()?, &mut self.instance);
        let mut reason = referee.call("waits-for", exports.call_waits_for(store, offsets)).await?;
        reason.iter_mut().for_each(shorten);
        Ok(reason)
    }

    pub async fn caught_up(&mut self) -> Result<Saved, Fault> {
        let (exports, Instance { store, referee, .. }) = (self.side_input()?, &mut self.instance);
        let saved = referee.fallible("caught-up", exports.call_caught_up(store)).await?;
        check_entry(&saved.entry).map(|()| saved.into())
    }
}
