//! What deploying needs from the control plane.

use std::sync::Arc;

use ferrule_config::Result;
use ferrule_model::config::Settings;
use ferrule_sandbox::PositionReader;

pub trait DeployHost: Send + Sync {
    /// Lets a source's plugin read its stored offsets in calls outside a task, such as validation.
    fn positions(&self, connector: &str, config: &Settings) -> Arc<dyn PositionReader>;

    /// Fails with `WorkerError::Elsewhere` if this worker lacks a plugin of the config, and another worker has them all.
    fn require_plugins_of(&self, _config: &Settings) -> Result<()> {
        Ok(())
    }

    /// Fails with `WorkerError::Elsewhere` if only another worker has the plugin.
    fn require_plugin(&self, _name: &str) -> Result<()> {
        Ok(())
    }
}
