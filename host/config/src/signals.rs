//! The channels on which a source takes signals beside the REST API, under Debezium's keys.

use ferrule_model::config::KeyType::{Int, List, String as Text};
use ferrule_model::config::{Key, Problem, Settings, with_prefix};
use ferrule_topics::{Client, Role, check_topic_name, is_security_key};

use crate::keys::{self, SIGNAL_BROKERS, SIGNAL_CONSUMER, SIGNAL_FILE, non_blank};
use crate::worker::WorkerConfig;

const CHANNELS: &str = "signal.enabled.channels";
const TOPIC: &str = "signal.kafka.topic";
const GROUP: &str = "signal.kafka.groupId";
const DEFAULT_GROUP: &str = "kafka-signal";
const DEFAULT_FILE: &str = "file-signals.txt";

pub(crate) fn keys() -> [Key; 6] {
    [
        Key::new(CHANNELS, List, "Where signals come from: source for the signal table, kafka and file.")
            .default("source"),
        Key::new(TOPIC, Text, "The topic of the kafka channel. By default it is the topic prefix and -signal."),
        Key::new(SIGNAL_BROKERS, List, "The brokers of that topic. By default they are the worker's."),
        Key::new(GROUP, Text, "Starts the name of the group that keeps the position in that topic.")
            .default(DEFAULT_GROUP),
        Key::new("signal.kafka.poll.timeout.ms", Int, "Has no effect, since a signal is taken when it comes."),
        Key::new(SIGNAL_FILE, Text, "The file of the file channel. A signal is removed from it once it is stored.")
            .default(DEFAULT_FILE),
    ]
}

pub struct SignalChannels {
    pub topic: Option<SignalTopic>,
    pub file: Option<String>,
}

pub struct SignalTopic {
    pub name: String,
    /// Several connectors may share a topic, and each takes the records that have its key.
    pub key: String,
    /// Debezium's connectors share one group, so one of them can commit past another's signals. Here each has its own.
    pub group: String,
    /// A connector whose own group is empty starts at this one's offsets.
    pub debezium_group: String,
    pub client: Client,
}

fn has_channel(config: &Settings, name: &str) -> bool {
    keys::list(config, CHANNELS).any(|channel| channel.eq_ignore_ascii_case(name))
}

impl SignalChannels {
    pub fn new(worker: &WorkerConfig, config: &Settings) -> Self {
        let file = non_blank(config, SIGNAL_FILE).unwrap_or(DEFAULT_FILE);
        Self {
            topic: has_channel(config, "kafka").then(|| SignalTopic::new(worker, config)),
            file: has_channel(config, "file").then(|| file.into()),
        }
    }

    pub fn problems(worker: &WorkerConfig, config: &Settings) -> Vec<Problem> {
        let mut problems = Vec::new();
        let is_known = |channel: &&str| {
            ["", "source", "kafka", "file", "jmx"].iter().any(|known| channel.eq_ignore_ascii_case(known))
        };
        if let Some(channel) = keys::list(config, CHANNELS).find(|channel| !is_known(channel)) {
            problems.push(Problem::invalid(CHANNELS, channel, "Use source, kafka or file, or the REST API"));
        }
        let Some(SignalTopic { name, client, .. }) = Self::new(worker, config).topic else { return problems };
        problems.extend(check_topic_name(&name).err().map(|reason| Problem::invalid(TOPIC, &name, reason)));
        if worker.embedded.is_some() {
            let reason = "Topics are embedded, so nothing could send a signal. Use the file channel or the REST API";
            problems.push(Problem::invalid(CHANNELS, "kafka", reason));
        } else if worker.cluster.as_ref().is_some_and(|cluster| cluster.is_storage_topic(&name)) {
            problems.push(Problem::invalid(TOPIC, &name, "The cluster keeps other records in it"));
        }
        let of_client = client.review().problems.into_iter();
        problems.extend(
            of_client.map(|Problem { key, message }| Problem::new(format!("{SIGNAL_CONSUMER}.{key}"), message)),
        );
        problems
    }

    pub fn warnings(config: &Settings) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for (key, channel) in [(TOPIC, "kafka"), (SIGNAL_FILE, "file")] {
            if non_blank(config, key).is_some() && !has_channel(config, channel) {
                warnings.push(Problem::new(key, format!("{key} has no effect until {CHANNELS} lists {channel}")));
            }
        }
        if has_channel(config, "jmx") {
            warnings.push(Problem::new(CHANNELS, "Ferrule has no JMX. Send those signals to its REST API"));
        }
        warnings
    }
}

impl SignalTopic {
    fn new(worker: &WorkerConfig, config: &Settings) -> Self {
        let connector = non_blank(config, keys::NAME).unwrap_or_default();
        let key = non_blank(config, "topic.prefix").or(non_blank(config, "database.server.name")).unwrap_or(connector);
        let mut own = with_prefix(config, &format!("{SIGNAL_CONSUMER}."));
        // The worker decodes signals and commits their offsets itself.
        own.retain(|key, _| !key.ends_with(".deserializer") && key != "enable.auto.commit");
        if let Some(brokers) = non_blank(config, SIGNAL_BROKERS) {
            own.entry("bootstrap.servers".into()).or_insert_with(|| brokers.into());
        }
        let group = own.remove("group.id").unwrap_or_else(|| non_blank(config, GROUP).unwrap_or(DEFAULT_GROUP).into());
        let mut client = worker.client(Role::Consumer, &format!("connector-signals-{connector}"), &Settings::new());
        let has_other_brokers = non_blank(&own, "bootstrap.servers")
            .is_some_and(|brokers| Some(brokers) != non_blank(&client.settings, "bootstrap.servers"));
        // The worker's login must go to no other server, and Debezium's consumer does not inherit it either.
        if has_other_brokers || own.keys().any(|key| is_security_key(key)) {
            client.settings.retain(|key, _| !is_security_key(key));
        }
        client.settings.extend(own);
        Self {
            name: non_blank(config, TOPIC).map_or_else(|| format!("{key}-signal"), Into::into),
            key: key.into(),
            group: format!("{group}-{connector}"),
            debezium_group: group,
            client,
        }
    }
}
