//! The calls that compare records with a sink's rows for a verification.

use ferrule_model::config::Settings;
use ferrule_model::plugin::Origins;
use ferrule_model::verification::{Destination, Finding, Keys};
use ferrule_model::{Batch, wire};

use super::convert::pairs;
use super::instance::Instance;
use crate::bindings::convert_all;
use crate::bindings::guest::row_checker;
use crate::bindings::host::records;
use crate::fault::Fault;
use crate::sandbox::Sandbox;

pub struct RowCheckerGuest {
    sandbox: Sandbox,
    exports: row_checker::Guest,
    sender: wire::Sender,
}

impl RowCheckerGuest {
    /// Returns `None` if the sink cannot be verified.
    pub async fn start(Instance { mut sandbox }: Instance, config: &Settings) -> Result<Option<Self>, Fault> {
        let Some(exports) = sandbox.optional_exports::<row_checker::Guest>()? else { return Ok(None) };
        let Sandbox { store, caller, spec, .. } = &mut sandbox;
        let is_supported = caller.try_call("start", exports.call_start(store, &spec.class, &pairs(config))).await?;
        Ok(is_supported.then(|| Self { sandbox, exports, sender: wire::Sender::default() }))
    }

    /// The records stand for one row. Returns `None` if the sink would write nothing for them.
    pub async fn learn(&mut self, batch: Batch, origins: Origins) -> Result<Option<Destination>, Fault> {
        let origins = origins.into();
        let batch = records::Batch::from(self.sender.send(batch));
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        Ok(caller.try_call("learn", self.exports.call_learn(store, &batch, &origins)).await?.map(Into::into))
    }

    /// Without `all`, it leaves out the records that agree with the sink's rows.
    pub async fn compare(&mut self, batch: Batch, origins: Origins, all: bool) -> Result<Vec<Finding>, Fault> {
        let count = batch.len();
        let origins = origins.into();
        let batch = records::Batch::from(self.sender.send(batch));
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let findings = caller.try_call("compare", self.exports.call_compare(store, &batch, &origins, all)).await?;
        match findings.iter().find(|finding| finding.index as usize >= count) {
            Some(finding) => Err(Fault::Breach(format!("it reports record {} of a batch of {count}", finding.index))),
            None => Ok(convert_all(findings)),
        }
    }

    pub async fn list_keys(&mut self, table: &str, after: &[String], max_keys: u32) -> Result<Keys, Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let call = self.exports.call_list_keys(store, table, after, max_keys);
        let keys = Keys::from(caller.try_call("list-keys", call).await?);
        if keys.rows().len() > max_keys as usize || keys.rows().last() == Some(after) {
            return Err(Fault::Breach(format!("it must list at most {max_keys} keys, which follow the given one")));
        }
        Ok(keys)
    }
}
