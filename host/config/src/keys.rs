//! The connector keys that the worker itself reads, as Connect defines them.

use ferrule_model::config::Importance::{High, Low};
use ferrule_model::config::KeyType::{Boolean, Class, Int, List, Long, Short, String as Text};
use ferrule_model::config::{Key, Settings, Width, split_list, trim};
use ferrule_model::plugin::PluginKind;
use ferrule_topics::{Subscription, whole_name_regex};

use crate::{class_names, signals};

pub const NAME: &str = "name";
pub const CLASS: &str = "connector.class";
pub const PLUGIN_VERSION: &str = "connector.plugin.version";
pub const TOPICS: &str = "topics";
pub const TOPICS_REGEX: &str = "topics.regex";
pub const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
pub const LITERAL_KEYS: &str = "config.literal.keys";
pub const RATE_LIMIT: &str = "rate.limit.records.per.second";
pub const RESTART: &str = "restart.failed.tasks";
pub const RESTART_DELAY: &str = "restart.failed.delay.ms";
pub const RESTART_MAX_DELAY: &str = "restart.failed.delay.max.ms";
pub const VERIFY_SOURCE: &str = "verify.source";
pub const VERIFY_INTERVAL: &str = "verify.interval.ms";
pub const VERIFY_RATE: &str = "verify.rows.per.second";
pub const SIGNAL_BROKERS: &str = "signal.kafka.bootstrap.servers";
pub const SIGNAL_CONSUMER: &str = "signal.consumer";
pub const SIGNAL_FILE: &str = "signal.file";
pub const EXACTLY_ONCE: &str = "exactly.once.support";
pub const BOUNDARY: &str = "transaction.boundary";
pub const OFFSETS_TOPIC: &str = "offsets.storage.topic";

pub const MAX_TASKS: i64 = 10_000;
pub const DEFAULT_VERIFY_INTERVAL_MS: i64 = 86_400_000;
pub const DEFAULT_RESTART_DELAY_MS: u64 = 10_000;
pub const DEFAULT_RESTART_MAX_DELAY_MS: u64 = 300_000;

/// Defines the keys that every connector has in Connect. `kind` adds those of sources or sinks.
pub fn common(kind: Option<PluginKind>, plugin_version: &str) -> Vec<Key> {
    let mut keys = vec![
        Key::new(NAME, Text, "Names the connector, and its offsets.").required().shown(
            "Common",
            1,
            Width::Medium,
            "Connector name",
        ),
        Key::new(CLASS, Text, "The plugin's class: in full, its last part, or that without 'Connector'.")
            .required()
            .shown("Common", 2, Width::Long, "Connector class"),
        Key::new(PLUGIN_VERSION, Text, "One version of the plugin, or a Maven range. Without it, the newest.")
            .default(plugin_version)
            .shown("Common", 3, Width::Medium, "Connector version"),
        Key::new("tasks.max", Int, "The most tasks that the connector may run.")
            .default(1)
            .between(1, MAX_TASKS)
            .importance(High)
            .shown("Common", 4, Width::Short, "Tasks max"),
        Key::new("tasks.max.enforce", Boolean, "Whether a connector that asks for more than tasks.max tasks fails.")
            .default(true)
            .importance(Low)
            .shown("Common", 5, Width::Short, "Enforce tasks max"),
    ];
    for (part, title, order) in [("key", "Key", 6), ("value", "Value", 8), ("header", "Header", 10)] {
        let about = format!("Replaces the worker's {part} converter, together with all of its options.");
        keys.extend([
            Key::new(&format!("{part}.converter"), Class, &about).importance(Low).shown(
                "Common",
                order,
                Width::Short,
                &format!("{title} converter class"),
            ),
            Key::new(&format!("{part}.converter.plugin.version"), Text, "The converter's version, or a Maven range.")
                .importance(Low)
                .shown("Common", order + 1, Width::Short, &format!("{title} converter version")),
        ]);
    }
    keys.extend([
        Key::new("transforms", List, "Aliases of the transforms to apply, in order.")
            .default("")
            .importance(Low)
            .shown("Transforms", 12, Width::Long, "Transforms"),
        Key::new("predicates", List, "Aliases of the predicates that transforms may name.")
            .default("")
            .importance(Low)
            .shown("Predicates", 13, Width::Long, "Predicates"),
        Key::new("config.action.reload", Text, "Whether the connector restarts when a provided value changes.")
            .default("restart")
            .one_of(&["none", "restart"])
            .importance(Low)
            .shown("Common", 14, Width::Medium, "Reload Action"),
    ]);
    keys.extend(error_handling());
    match kind {
        Some(PluginKind::Source) => keys.extend(source()),
        Some(PluginKind::Sink) => keys.extend(sink().into_iter().chain(dead_letters())),
        _ => {}
    }
    keys
}

const ERRORS: &str = "Error Handling";

fn error_handling() -> [Key; 5] {
    [
        Key::new("errors.retry.timeout", Long, "How long a failing transform is retried, in ms. -1 is forever.")
            .default(0)
            .shown(ERRORS, 1, Width::Medium, "Retry Timeout for Errors"),
        Key::new("errors.retry.delay.max.ms", Long, "The longest pause between two such retries.")
            .default(60_000)
            .shown(ERRORS, 2, Width::Medium, "Maximum Delay Between Retries for Errors"),
        Key::new("errors.tolerance", Text, "Whether a bad record fails the task (none) or is skipped (all).")
            .default("none")
            .one_of(&["none", "all"])
            .shown(ERRORS, 3, Width::Short, "Error Tolerance"),
        Key::new("errors.log.enable", Boolean, "Whether each bad record gets a log line of its own.")
            .default(false)
            .shown(ERRORS, 4, Width::Short, "Log Errors"),
        Key::new("errors.log.include.messages", Boolean, "Whether that line says which record it was.")
            .default(false)
            .shown(ERRORS, 5, Width::Short, "Log Error Details"),
    ]
}

fn source() -> [Key; 5] {
    const GROUP: &str = "Exactly Once Support";
    [
        Key::new("topic.creation.groups", List, "Aliases of the rules by which missing topics are created.")
            .default("")
            .importance(Low)
            .shown("Topic Creation", 1, Width::Long, "Topic Creation Groups"),
        Key::new(EXACTLY_ONCE, Text, "With 'required', the connector is refused unless it is exactly-once.")
            .default("requested")
            .one_of_ignoring_case(&["REQUIRED", "REQUESTED"])
            .shown(GROUP, 2, Width::Short, "Exactly once support"),
        Key::new(BOUNDARY, Text, "What ends a transaction, where delivery is exactly-once.")
            .default("poll")
            .one_of_ignoring_case(&["INTERVAL", "POLL", "CONNECTOR"])
            .shown(GROUP, 3, Width::Short, "Transaction Boundary"),
        Key::new("transaction.boundary.interval.ms", Long, "How long a transaction lasts under 'interval'.")
            .at_least(0)
            .importance(Low)
            .shown(GROUP, 4, Width::Short, "Transaction boundary interval"),
        Key::new(OFFSETS_TOPIC, Text, "A topic for this connector's offsets. A standalone worker has none.")
            .non_empty()
            .importance(Low)
            .shown("offsets.topic", 1, Width::Long, "Offsets topic"),
    ]
}

fn sink() -> [Key; 2] {
    [
        Key::new(TOPICS, List, "The topics to read.").default("").importance(High).shown(
            "Common",
            4,
            Width::Long,
            "Topics",
        ),
        Key::new(TOPICS_REGEX, Text, "Reads the topics whose whole name matches, in place of 'topics'.")
            .default("")
            .importance(High)
            .shown("Common", 4, Width::Long, "Topics regex"),
    ]
}

fn dead_letters() -> [Key; 3] {
    [
        Key::new(DEAD_LETTER_TOPIC, Text, "The topic that gets bad records.").default("").shown(
            ERRORS,
            6,
            Width::Medium,
            "Dead Letter Queue Topic Name",
        ),
        Key::new(
            "errors.deadletterqueue.topic.replication.factor",
            Short,
            "How many replicas that topic is created with.",
        )
        .default(3)
        .shown(ERRORS, 7, Width::Medium, "Dead Letter Queue Topic Replication Factor"),
        Key::new("errors.deadletterqueue.context.headers.enable", Boolean, "Whether headers say what went wrong.")
            .default(false)
            .shown(ERRORS, 8, Width::Medium, "Enable Error Context Headers"),
    ]
}

/// Defines the limits that a worker sets for all connectors, and that a connector may set for itself.
pub fn limits() -> [Key; 3] {
    [
        Key::new("sandbox.memory.bytes", Long, "The most memory that a task's plugin may have.").at_least(1 << 20),
        Key::new("sandbox.call.timeout.ms", Int, "The most CPU time that one call into the plugin may take.")
            .at_least(10),
        Key::new("sandbox.restart.limit", Int, "How often in a row a task that traps is restarted.").at_least(0),
    ]
}

/// Both a worker's config and a connector's may have this key.
pub fn literal_keys() -> Key {
    Key::new(LITERAL_KEYS, List, "Keys whose values are taken as they are, although they look like placeholders.")
}

/// Defines the connector keys that Ferrule adds to Connect's. Validation lists them only when they are set.
pub fn extensions(kind: PluginKind) -> Vec<Key> {
    let grants = [
        Key::new("sandbox.hosts", List, "Further hosts that the plugin may connect to, as host:port."),
        Key::new("sandbox.read.paths", List, "Further files and folders that the plugin may read."),
        Key::new("sandbox.write.paths", List, "Further files and folders that the plugin may write."),
        Key::new("sandbox.console", Boolean, "Whether the plugin may use the worker's standard input and output."),
    ];
    let strict = Key::new(
        "errors.strict",
        Boolean,
        "Whether a value that cannot be carried exactly is a bad record. False changes it as Kafka Connect does.",
    )
    .default(true);
    let rate =
        Key::new(RATE_LIMIT, Int, "The most records that the connector's tasks together read in a second.").at_least(1);
    let delay = |name, default, about| Key::new(name, Int, about).default(default).at_least(1);
    let restarts = [
        Key::new(RESTART, Boolean, "Whether a task that has failed is restarted, without limit.").default(false),
        delay(
            RESTART_DELAY,
            DEFAULT_RESTART_DELAY_MS,
            "The wait before such a restart. It doubles each time, and is cut by up to half at random.",
        ),
        delay(RESTART_MAX_DELAY, DEFAULT_RESTART_MAX_DELAY_MS, "The longest such wait."),
    ];
    let mut keys = Vec::from(grants);
    keys.extend(limits());
    keys.extend([strict, rate, literal_keys()]);
    keys.extend(restarts);
    if kind == PluginKind::Source {
        // Connect has dead letters only for sinks.
        keys.extend(dead_letters());
        keys.extend(signals::keys());
    } else {
        keys.extend(verification());
    }
    keys
}

fn verification() -> [Key; 3] {
    [
        Key::new(VERIFY_SOURCE, Text, "A source connector, with whose tables the sink's are compared on a schedule."),
        Key::new(VERIFY_INTERVAL, Long, "The time from the end of one such verification to the start of the next.")
            .default(DEFAULT_VERIFY_INTERVAL_MS)
            .at_least(1000),
        Key::new(VERIFY_RATE, Int, "The most rows that such a verification reads in a second.").at_least(1),
    ]
}

/// Gives a key's trimmed value, unless that is missing or empty.
pub fn non_blank<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(|value| trim(value)).filter(|value| !value.is_empty())
}

/// Gives the connector's class as it was written, unless its keys show which class a short name means.
pub fn connector_class(config: &Settings) -> Option<&str> {
    Some(class_names::intended(trim(config.get(CLASS)?), |key| config.contains_key(key)))
}

/// Gives the items of a key whose value is a list. A missing key has none.
pub fn list<'a>(settings: &'a Settings, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    split_list(settings.get(key).map_or("", String::as_str))
}

/// Whether `key` is `root` itself, or `root` and a dot start it.
pub(crate) fn is_under(key: &str, root: &str) -> bool {
    key.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether the key configures a client, a converter, a transform or the sandbox. A connector's plugin sees none of those.
pub fn is_hidden_from_plugin(key: &str) -> bool {
    const ROOTS: [&str; 7] = [
        "producer.override",
        "consumer.override",
        "admin.override",
        SIGNAL_CONSUMER,
        "transforms",
        "predicates",
        "sandbox",
    ];
    is_for_converter(key) || ROOTS.iter().any(|root| is_under(key, root))
}

pub fn is_for_converter(key: &str) -> bool {
    ["key.converter", "value.converter", "header.converter"].iter().any(|root| is_under(key, root))
}

/// Guesses from its name whether a key that has no definition, such as a client's, holds a secret.
pub fn looks_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["password", "jaas", "secret", "token", "user.info"].iter().any(|word| key.contains(word)) || key.ends_with(".key")
}

pub fn configured_dead_letter_topic(config: &Settings) -> Option<&str> {
    non_blank(config, DEAD_LETTER_TOPIC)
}

/// A connector that configures no such topic still has one, for the records that an operator skips.
pub fn dead_letter_topic(connector: &str, config: &Settings) -> String {
    if let Some(topic) = configured_dead_letter_topic(config) {
        return topic.into();
    }
    let legal_name = connector.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    format!("ferrule-dead-letters-{legal_name:.200}")
}

/// Gives the topics that a sink reads.
pub fn subscription(config: &Settings) -> Result<Subscription, String> {
    match non_blank(config, TOPICS_REGEX) {
        Some(regex) => whole_name_regex(regex).map(Subscription::Pattern),
        None => Ok(Subscription::Names(list(config, TOPICS).map(Into::into).collect())),
    }
}

/// Keeps the settings that a connector's plugin may see.
pub fn for_guest(config: &Settings) -> Settings {
    let mut config = config.clone();
    config.retain(|key, _| !is_hidden_from_plugin(key));
    config
}

/// Keeps the settings that can grant something, so that a plugin cannot declare the worker's keys to be hosts or paths.
pub fn for_grants(config: &Settings, kind: PluginKind) -> Settings {
    let common = common(Some(kind), "");
    let is_read_by_worker = |key: &str| is_hidden_from_plugin(key) || common.iter().any(|common| common.name == key);
    let mut config = config.clone();
    config.retain(|key, _| key.starts_with("sandbox.") || !is_read_by_worker(key));
    config
}
