//! The connector that writes heartbeats, by which others see that a mirror works and where its records come from.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Progress;

use crate::clusters::{Replicas, Side};
use crate::formats;
use crate::policy::{HEARTBEATS, Policy};
use crate::settings::{self, Timer};

const REPLICAS: &str = "heartbeats.topic.replication.factor";

pub struct MirrorHeartbeat {
    policy: Policy,
    timer: Timer,
}

impl Plugin for MirrorHeartbeat {
    const CLASS: &str = "org.apache.kafka.connect.mirror.MirrorHeartbeatConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let own = vec![settings::replicas(REPLICAS, 3, "the topic of heartbeats")];
        [settings::common_keys(), settings::periodic("emit.heartbeats", true, 1, "heartbeats are written"), own]
            .concat()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let checked = settings::refuse_java_classes(config)
            .and_then(|()| Policy::read(config))
            .and_then(|_| Side::Target.check(config));
        Vec::from_iter(checked.err())
    }
}

impl Source for MirrorHeartbeat {
    fn task_configs(config: Settings, _: u32) -> Result<Vec<Settings>> {
        let checked = Config::new(&Self::keys(), config.clone())?;
        Ok(Vec::from_iter(
            (checked.is_on("enabled") && Timer::read(&checked, "emit.heartbeats").is_some()).then_some(config),
        ))
    }

    fn start(config: &Config) -> Result<Self> {
        Replicas::read(config, REPLICAS, 3).create_internal(&Side::Target.open(config, "admin")?, HEARTBEATS)?;
        let timer = Timer::read(config, "emit.heartbeats")
            .ok_or_else(|| Error::bad_config("emit.heartbeats.enabled is off"))?;
        runtime::report(Progress { phase: "streaming".into(), ..Progress::default() });
        Ok(Self { policy: Policy::read(config)?, timer })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        runtime::wait(self.timer.due_in());
        if self.timer.is_due() {
            self.timer.restart();
            let Policy { source, target, .. } = &self.policy;
            let now = runtime::now_ms();
            let [key, value] = formats::heartbeat(source, target, now);
            out.push(HEARTBEATS, &key[..], &value[..])?.partition(0).timestamp(now);
            out.checkpoint(
                &json!({ "sourceClusterAlias": source, "targetClusterAlias": target }),
                &json!({ "offset": 0 }),
            );
        }
        Ok(())
    }

    /// The offset means nothing.
    fn alter_offsets(_: &Config, _: &[OffsetChange]) -> Result<bool> {
        Ok(true)
    }
}
