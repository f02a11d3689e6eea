//! The trait that every plugin implements.

use ferrule_model::Error;
use ferrule_model::config::{Config, Key, Problem, Settings};
use ferrule_model::plugin::HandBackPlan;

use crate::Result;

/// The class name, version and config keys that every plugin has.
pub trait Plugin {
    /// What operators write as `connector.class`, as a transform's `type`, or as `value.converter`.
    const CLASS: &str;
    const VERSION: &str;

    fn keys() -> Vec<Key>;

    /// Changes the settings before they are checked against the keys, as to accept the former name of a key. The
    /// worker has made its own checks by then, so a key that this fills in must not be required.
    fn prepare_settings(_settings: &mut Settings) -> Result<()> {
        Ok(())
    }

    /// Makes the checks that the keys' rules cannot. It has the config's grants, so it may try to connect.
    fn validate(_config: &Config) -> Vec<Problem> {
        Vec::new()
    }

    /// Lists what the operator should know before a connector runs. The config has passed `validate`.
    fn warnings(_config: &Config) -> Vec<Problem> {
        Vec::new()
    }

    /// If the plugin replaces a Java class, this lists what consumers may see change when it takes over from `version`.
    fn differences(_config: &Config, _version: Option<&str>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Returns what the Java class needs to continue from the stored offsets. An error says why it cannot yet.
    fn hand_back(_config: &Config) -> Result<HandBackPlan> {
        Ok(HandBackPlan::default())
    }

    /// Lists what the connector has created on a server that is useless without it. This must change nothing, since
    /// the connector may be running. If the server cannot be reached, the error should name what may be there.
    fn leftovers(_config: &Config) -> Result<Vec<Leftover>> {
        Ok(Vec::new())
    }

    /// Removes the given leftovers after the connector was deleted. One that is already gone is not an error.
    fn remove_leftovers(_config: &Config, _leftovers: &[Leftover]) -> Result<()> {
        Err(Error::fatal("this connector cannot remove what it has left"))
    }
}

pub(crate) fn read_config<P: Plugin>(mut settings: Settings) -> Result<Config> {
    P::prepare_settings(&mut settings)?;
    Config::new(&P::keys(), settings)
}

/// Something on a server that outlasts its connector. Two connectors that share it must report equal values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leftover {
    /// The kind is in lower case, such as `replication slot`.
    pub kind: String,
    pub name: String,
    /// The server that holds it, such as `db.example.com:5432/shop`.
    pub server: String,
}
