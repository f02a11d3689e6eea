//! A task's converters, with the Schema Registry that they may have to ask.

use ferrule_data::Mapped;
use ferrule_data::converters::{Converters, Direction, Part};
use ferrule_model::Batch;
use ferrule_model::config::Settings;
use serde_json::json;

use super::Ending;
use super::monitor::{Monitor, Wait};
use crate::config::WorkerConfig;
use crate::registry::{Registry, Unanswered};

pub struct Conversion {
    converters: Converters,
    /// For the key and for the value.
    registries: [Option<Registry>; 2],
    /// Writes the id 0 in place of registering a schema.
    pub is_preview: bool,
}

impl Conversion {
    pub fn new(worker: &WorkerConfig, connector: &Settings) -> Result<Self, Ending> {
        let registries = [worker.registry(Part::Key, connector)?, worker.registry(Part::Value, connector)?];
        Ok(Self { converters: worker.converters(connector)?, registries, is_preview: false })
    }

    /// The inner error is an outage, after which the same batch must come again.
    pub async fn apply(
        &mut self,
        direction: Direction,
        batch: &Batch,
        monitor: &Monitor,
    ) -> Result<Result<Mapped, String>, Ending> {
        loop {
            let (flow, mut is_final) = (self.converters.convert(direction, batch), true);
            let Converters { key, value, .. } = &mut self.converters;
            let asked = [key.questions(), value.questions()];
            for ((converter, registry), questions) in
                [&mut *key, &mut *value].into_iter().zip(&mut self.registries).zip(asked)
            {
                let Some(registry) = registry else { continue };
                for question in questions {
                    let _waiting = monitor.waiting(Wait::SchemaRegistry, "");
                    let pretends = self.is_preview && question.registers;
                    match if pretends { Ok(Ok(json!({ "id": 0 }))) } else { registry.ask(&question).await } {
                        Ok(answer) => converter.answer(question, answer),
                        Err(Unanswered::Outage(reason)) => return Ok(Err(reason)),
                        Err(Unanswered::Misconfigured(reason)) => return Err(Ending::Fail(reason)),
                    }
                    is_final = false;
                }
            }
            if is_final {
                key.forget_answers();
                value.forget_answers();
                return Ok(Ok(flow));
            }
        }
    }
}
