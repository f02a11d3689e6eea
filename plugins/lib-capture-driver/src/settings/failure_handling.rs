//! What a task does about changes that it cannot capture.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

/// The remedy that an error gives when changes may have been lost.
pub const NEW_SNAPSHOT: &str = "stop the connector, delete its offsets and resume it, which takes a new snapshot";

/// The choice that one `*.handling.mode` key makes.
pub struct FailureHandling {
    key: &'static str,
    counter: &'static str,
    pub fails: bool,
}

impl FailureHandling {
    pub fn read(config: &Config, key: &'static str, counter: &'static str) -> Self {
        Self { key, counter, fails: config.is(key, "fail") }
    }

    /// Fails the task, or counts and logs the loss.
    pub fn handle(&self, problem: String) -> Result<()> {
        if self.fails {
            let key = self.key;
            return Err(Error::fatal(format!(
                "{problem}. To lose nothing, {NEW_SNAPSHOT}. To go on without these changes, set {key}=warn"
            )));
        }
        runtime::count(self.counter, 1);
        runtime::log(Level::Warn, problem);
        Ok(())
    }
}
