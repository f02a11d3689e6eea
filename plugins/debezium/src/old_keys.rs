//! Keys that Debezium has replaced, and now ignores.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

/// Each old key comes with its successor. One that is false, or says what its successor says, does no harm.
pub fn refuse(config: &Config, keys: &[(&str, &str)]) -> Result<(), Problem> {
    for (old, new) in keys {
        if config.given(old).is_some_and(|value| value != "false" && Some(value) != config.given(new)) {
            return Err(Problem::new(*old, format!("{old} is an old key, and would have no effect. Use {new}")));
        }
    }
    Ok(())
}
