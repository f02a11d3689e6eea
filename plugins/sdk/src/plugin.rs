use ferrule_model::config::{Config, Key, Problem};
use ferrule_model::plugin::HandBackPlan;

use crate::Result;

/// What every source, sink and transform says about itself.
pub trait Plugin {
    /// What operators write as `connector.class`, or as a transform's `type`.
    const CLASS: &str;
    const VERSION: &str;

    fn keys() -> Vec<Key>;

    /// Finds what the keys' rules cannot. It runs with the config's grants, so it may try a connection.
    fn validate(_config: &Config) -> Vec<Problem> {
        Vec::new()
    }

    /// For a plugin that stands in for a Java class: what consumers may see change when it takes over from that version.
    fn differences(_config: &Config, _version: Option<&str>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What that class needs to go on from the stored offsets. An error says why it cannot now.
    fn hand_back(_config: &Config) -> Result<HandBackPlan> {
        Ok(HandBackPlan::default())
    }
}
