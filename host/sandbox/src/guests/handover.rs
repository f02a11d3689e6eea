use ferrule_model::config::Settings;
use ferrule_model::plugin::HandBackPlan;

use crate::bindings::guest::handover;
use crate::instance::{misfit, pairs, shorten};
use crate::{Fault, Instance};

const MAX_DIFFERENCES: usize = 1000;

/// A component without the interface has nothing to say.
impl Instance {
    fn handover(&mut self) -> Result<Option<handover::Guest>, Fault> {
        self.code
            .handover
            .as_ref()
            .map(|indices| indices.load(&mut self.store, &self.instance))
            .transpose()
            .map_err(misfit)
    }

    pub async fn differences(&mut self, config: &Settings, version: Option<&str>) -> Result<Vec<String>, Fault> {
        let (Some(exports), config) = (self.handover()?, pairs(config)) else { return Ok(Vec::new()) };
        let call = exports.call_differences(&mut self.store, &self.class, &config, version);
        let mut differences = self.referee.fallible("differences", call).await?;
        differences.truncate(MAX_DIFFERENCES);
        differences.iter_mut().for_each(shorten);
        Ok(differences)
    }

    pub async fn hand_back(&mut self, config: &Settings) -> Result<HandBackPlan, Fault> {
        let (Some(exports), config) = (self.handover()?, pairs(config)) else { return Ok(HandBackPlan::default()) };
        let call = exports.call_hand_back(&mut self.store, &self.class, &config);
        Ok(self.referee.fallible("hand-back", call).await?.into())
    }
}
