//! Divides work among a source's tasks, also work that appears after they have started.

use ferrule_sdk::model::json::hash_spread;
use ferrule_sdk::prelude::*;

const INDEX: &str = "task.index";
const COUNT: &str = "task.count";

/// Which of a connector's tasks this is.
#[derive(Clone, Copy)]
pub struct Share {
    pub index: u32,
    count: u32,
}

impl Share {
    pub fn task_configs(config: &Settings, count: u32) -> Vec<Settings> {
        let of_task = |index: u32| {
            let mut config = config.clone();
            config.extend([(INDEX.into(), index.to_string()), (COUNT.into(), count.to_string())]);
            config
        };
        (0..count).map(of_task).collect()
    }

    pub fn read(config: &Config) -> Result<Self> {
        Ok(Self { index: config.optional(INDEX)?.unwrap_or(0), count: config.optional(COUNT)?.unwrap_or(1).max(1) })
    }

    /// Consecutive numbers go to the tasks in turn.
    pub fn has_number(self, number: u32) -> bool {
        number % self.count == self.index
    }

    /// The parts of one name go to the tasks in turn.
    pub fn has(self, name: &str, part: u32) -> bool {
        self.has_number(hash_spread(name) % self.count + part)
    }
}
