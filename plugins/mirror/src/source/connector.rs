//! The class and its keys.

use ferrule_lib_common::settings::{flag, only_built_in, text};
use ferrule_sdk::prelude::*;

use super::target_topics::TargetTopics;
use super::task::MirrorSource;
use crate::clusters::Side;
use crate::policy::Policy;
use crate::settings::{self, Filter};

pub const RESET: &str = "consumer.auto.offset.reset";

fn check(config: &Config) -> Result<(), Problem> {
    settings::refuse_java_classes(config)?;
    only_built_in(config, "sync.topic.acls.enabled", &["false"], "Ferrule does not copy ACLs. Set it to false")?;
    let consumer = Config::new(&[], Side::Source.settings(config, "consumer")).unwrap_or_default();
    only_built_in(
        &consumer,
        "isolation.level",
        &["read_committed"],
        "Only committed records are mirrored. Remove the setting",
    )?;
    Policy::read(config)?;
    Filter::read(config, "topics")?;
    Side::Source.check(config).and_then(|()| Side::Target.check(config))
}

impl Plugin for MirrorSource {
    const CLASS: &str = "org.apache.kafka.connect.mirror.MirrorSourceConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let own = vec![
            text(RESET, "Where a partition without a usable offset starts. By default a new one starts at its beginning, and a lost offset fails the task.")
                .one_of_ignoring_case(&["earliest", "latest", "none"]),
            text("consumer.isolation.level", "Only read_committed is possible."),
            flag("heartbeats.replication.enabled", true, "Whether heartbeats are mirrored even if topics leaves them out."),
            flag("emit.offset-syncs.enabled", true, "Whether offset syncs are written, which checkpoints need."),
            Key::new("offset.lag.max", KeyType::Long, "The most records between two offset syncs.").default(100).at_least(0),
            settings::replicas("offset-syncs.topic.replication.factor", 3, "the topic of offset syncs"),
        ];
        let refresh = settings::periodic("refresh.topics", true, 30, "new topics and partitions are looked for");
        let sync = settings::periodic("sync.topic.configs", true, 600, "changed topic settings are copied");
        [settings::common_keys(), settings::topic_keys(), own, TargetTopics::keys(), refresh, sync].concat()
    }

    fn prepare_settings(settings: &mut Settings) -> Result<()> {
        settings::honour_old_keys(settings)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(check(config).err())
    }

    fn differences(config: &Config, _: Option<&str>) -> Result<Vec<String>> {
        let notes = [
            (true, "records of aborted transactions are not mirrored"),
            (config.text("sync.topic.acls.enabled").is_none(), "ACLs are not copied"),
            (
                config.text(RESET).is_none(),
                "an offset that retention has passed stops the task. To go on unasked, set consumer.auto.offset.reset=earliest",
            ),
            (
                true,
                "keys, values and headers stay bytes unless the connector names a converter. The worker's converters do not apply",
            ),
        ];
        Ok(notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect())
    }
}
