use ferrule_model::config::{Config, Key, Problem};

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
}
