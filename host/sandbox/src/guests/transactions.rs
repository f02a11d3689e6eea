use ferrule_model::config::Settings;
use ferrule_model::plugin::TransactionSupport;

use crate::instance::{misfit, pairs};
use crate::{Fault, Instance};

impl Instance {
    /// A component without the interface promises nothing.
    pub async fn transaction_support(&mut self, config: &Settings) -> Result<TransactionSupport, Fault> {
        let Some(indices) = &self.code.transactions else { return Ok(TransactionSupport::default()) };
        let (exports, config) = (indices.load(&mut self.store, &self.instance).map_err(misfit)?, pairs(config));
        let call = exports.call_supported(&mut self.store, &self.class, &config);
        Ok(self.referee.fallible("supported", call).await?.into())
    }
}
