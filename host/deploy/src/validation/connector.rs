//! Checks a connector's config against the definitions of its keys, and against the worker's settings.

use std::collections::BTreeSet;

use ferrule_config::keys::{
    self, CLASS, DEAD_LETTER_TOPIC, EXACTLY_ONCE, NAME, OFFSETS_TOPIC, PLUGIN_VERSION, TOPICS, TOPICS_REGEX,
};
use ferrule_config::{Result, SignalChannels, TopicRules, WorkerConfig, converter_key, override_prefix};
use ferrule_data::KAFKA_VERSION;
use ferrule_data::converters::RecordPart;
use ferrule_model::config::{Key, KeyType, Problem, Settings, split_list, trim, with_prefix};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::Plugin;
use ferrule_topics::{Client, Role, check_topic_name, whole_name_regex};

use super::pipeline::check_pipeline;
use super::report::Validation;
use crate::converters::ConverterSpec;
use crate::plugins::Plugins;

const MAX_NAME_BYTES: usize = 4096;

pub async fn check_connector(
    worker: &WorkerConfig,
    plugins: &Plugins,
    plugin: &Plugin,
    config: &Settings,
) -> Result<Validation> {
    let mut validation = check_common_keys(plugins, plugin, Some(plugin.kind), config);
    for part in RecordPart::ALL {
        check_converter_class(worker, plugins, part, config, &mut validation).await;
    }
    // A plugin cannot redefine the worker's keys.
    let mut plugin_keys = plugin.keys().await?.to_vec();
    plugin_keys.retain(|key| !keys::is_hidden_from_plugin(&key.name) && !validation.has_entry(&key.name));
    validation.define("", plugin_keys, config);
    validation.key_families = plugin.key_families().await?;
    for key in keys::extensions(plugin.kind) {
        if config.contains_key(&key.name) {
            validation.define("", [key], config);
        } else {
            validation.unlisted.push(key.name);
        }
    }
    for key in config.keys().filter(|key| key.starts_with("sandbox.")) {
        if validation.entry(key).definition.is_none() {
            validation.report(Problem::new(key, format!("{key} is not a connector setting. Check its spelling")));
        }
    }
    check_pipeline(worker, plugins, config, &mut validation).await?;
    for role in Role::ALL {
        check_overrides(worker, role, config, &mut validation);
    }
    let problems =
        if plugin.kind == PluginKind::Sink { sink_problems(config) } else { source_problems(worker, config) };
    validation.report_all(problems);
    if plugin.kind == PluginKind::Source {
        validation.report_all(SignalChannels::problems(worker, config));
        validation.advice.extend(SignalChannels::warnings(config));
        validation.key_families.push(format!("{}.", keys::SIGNAL_CONSUMER));
    }
    validation.report_all(topic_problem(plugin, config));
    Ok(validation)
}

/// The `topic` of a bundled source is a Kafka topic, unless a transform routes its records elsewhere.
fn topic_problem(plugin: &Plugin, config: &Settings) -> Option<Problem> {
    let is_kafka_topic =
        plugin.kind == PluginKind::Source && plugin.file.is_none() && keys::non_blank(config, "transforms").is_none();
    let topic = keys::non_blank(config, "topic").filter(|_| is_kafka_topic)?;
    check_topic_name(topic).err().map(|reason| Problem::invalid("topic", topic, reason))
}

/// As in Connect, only the common keys are checked if the plugin is not there in the version that was asked for.
pub fn check_missing_version(plugins: &Plugins, newest: &Plugin, message: &str, config: &Settings) -> Validation {
    let mut validation = check_common_keys(plugins, newest, None, config);
    validation.report_all([CLASS, PLUGIN_VERSION].map(|key| Problem::new(key, message)));
    validation
}

fn check_common_keys(plugins: &Plugins, plugin: &Plugin, kind: Option<PluginKind>, config: &Settings) -> Validation {
    let mut validation = Validation::default();
    validation.define("", keys::common(kind, &plugin.version.to_string()), config);
    validation.entry(PLUGIN_VERSION).recommended_values = plugins.versions(&plugin.class);
    validation.report_all(config.get(NAME).and_then(|name| name_problem(name)));
    validation
}

fn name_problem(written: &str) -> Option<Problem> {
    let name = trim(written);
    let control_codes = name.chars().filter(|character| character.is_control()).map(u32::from);
    let reason = if name.is_empty() {
        "String may not be empty".into()
    } else if written.len() > MAX_NAME_BYTES {
        format!("String may have at most {MAX_NAME_BYTES} bytes")
    } else if name.contains(char::is_control) {
        let codes = Vec::from_iter(control_codes.map(|code| code.to_string())).join(", ");
        format!("String may not contain control sequences but had the following ASCII chars: {codes}")
    } else {
        return None;
    };
    Some(Problem::invalid(NAME, name, reason))
}

/// Returns the full name of the converter's class, and its versions from the oldest to the newest.
async fn find_converter_class(
    worker: &WorkerConfig,
    plugins: &Plugins,
    part: RecordPart,
    config: &Settings,
) -> std::result::Result<(String, Vec<String>), Problem> {
    Ok(match ConverterSpec::find(worker, plugins, part, config).await? {
        Some(ConverterSpec { plugin, .. }) => (plugin.class.clone(), plugins.versions(&plugin.class)),
        None => {
            let class = worker.converter(part, config)?.built_in.map_or("", |class| class.name);
            (class.into(), vec![KAFKA_VERSION.into()])
        }
    })
}

/// Also fills in the converter's class and version, which default to the worker's.
async fn check_converter_class(
    worker: &WorkerConfig,
    plugins: &Plugins,
    part: RecordPart,
    config: &Settings,
    validation: &mut Validation,
) {
    let key = converter_key(part);
    let version_key = format!("{key}.plugin.version");
    let mut in_any_version = config.clone();
    in_any_version.remove(&version_key);
    let found = find_converter_class(worker, plugins, part, &in_any_version).await.ok();
    if let Some((_, versions)) = &found {
        let newest = versions.last().cloned();
        let version = validation.entry(&version_key);
        version.recommended_values = versions.clone();
        version.value = version.value.take().or(newest.clone());
        version.set_default(newest);
    }
    let default = find_converter_class(worker, plugins, part, &Settings::new()).await.ok();
    let entry = validation.entry(&key);
    entry.set_default(default.map(|(class, _)| class));
    entry.value = found.map(|(class, _)| class);
    entry.recommended_values = plugins.converter_names(part);
    if let Err(problem) = ConverterSpec::find(worker, plugins, part, config).await {
        // Connect reports a wrong version under the class too.
        if problem.key != key {
            validation.report(Problem::new(key, &problem.message));
        }
        validation.report(problem);
    }
}

fn check_overrides(worker: &WorkerConfig, role: Role, config: &Settings, validation: &mut Validation) {
    let prefix = override_prefix(role);
    let overrides = with_prefix(config, &prefix);
    if overrides.is_empty() {
        return;
    }
    for name in overrides.keys() {
        let key_type = if keys::looks_secret(name) { KeyType::Password } else { KeyType::String };
        validation.define(&prefix, [Key::new(name, key_type, "A setting of the Kafka client.")], &overrides);
        if let Err(message) = worker.override_policy.check(name) {
            validation.report(Problem::new(format!("{prefix}{name}"), message));
        }
    }
    // The worker's settings are reviewed with the overrides, since a login may be put together from both.
    let review = worker.client(role, "ferrule", config).review();
    for Problem { key, message } in review.problems {
        validation.report(Problem::new(format!("{prefix}{key}"), message));
    }
    for name in review.ignored.iter().filter(|name| overrides.contains_key(*name)) {
        let message = format!("'{prefix}{name:.200}' has no effect on Ferrule's Kafka client. Check its spelling");
        validation.advice.push(Problem::new(format!("{prefix}{name}"), message));
    }
}

fn sink_problems(config: &Settings) -> Vec<Problem> {
    let topics = keys::non_blank(config, TOPICS).unwrap_or_default();
    let names = Vec::from_iter(split_list(topics));
    let pattern = keys::non_blank(config, TOPICS_REGEX).unwrap_or_default();
    let regex = whole_name_regex(pattern);
    let mut problems = Vec::new();
    if BTreeSet::from_iter(&names).len() < names.len() {
        problems.push(Problem::new(TOPICS, "Configuration 'topics' values must not be duplicated."));
    } else if names.contains(&"") {
        problems.push(Problem::new(TOPICS, "Configuration 'topics' values must not be empty."));
    } else if let Err(reason) = names.iter().try_for_each(|name| check_topic_name(name)) {
        problems.push(Problem::invalid(TOPICS, topics, reason));
    }
    if let Err(reason) = &regex {
        problems.push(Problem::invalid(TOPICS_REGEX, pattern, format!("Invalid regex: {reason}")));
    }
    if let Some(topic) = keys::configured_dead_letter_topic(config) {
        if let Err(reason) = check_topic_name(topic) {
            problems.push(Problem::invalid(DEAD_LETTER_TOPIC, topic, reason));
        } else if names.contains(&topic) || regex.is_ok_and(|regex| regex.is_match(topic).unwrap_or(true)) {
            let reason = "The sink would read its own dead letters. Use a topic that it does not read";
            problems.push(Problem::invalid(DEAD_LETTER_TOPIC, topic, reason));
        }
    }
    let message = match (names.is_empty(), pattern.is_empty()) {
        (true, true) => "Must configure one of topics or topics.regex",
        (false, false) => "topics and topics.regex are mutually exclusive options, but both are set.",
        _ => return problems,
    };
    problems.extend([TOPICS, TOPICS_REGEX].map(|key| Problem::new(key, message)));
    problems
}

fn source_problems(worker: &WorkerConfig, config: &Settings) -> Vec<Problem> {
    let cluster = worker.cluster.as_ref();
    let is_exactly_once = cluster.is_some_and(|cluster| cluster.exactly_once);
    let offsets_topic = config.get(OFFSETS_TOPIC).map(|topic| trim(topic));
    let mut problems = Vec::new();
    if let Some(support) = keys::non_blank(config, EXACTLY_ONCE)
        && support.eq_ignore_ascii_case("required")
        && !is_exactly_once
    {
        let reason = "This worker does not have exactly-once source support enabled.";
        problems.push(Problem::invalid(EXACTLY_ONCE, support, reason));
    }
    if let (Some(cluster), Some(topic)) = (cluster, offsets_topic) {
        if let Err(reason) = check_topic_name(topic) {
            problems.push(Problem::invalid(OFFSETS_TOPIC, topic, reason));
        } else if topic != cluster.offset_topic.name && cluster.is_storage_topic(topic) {
            problems.push(Problem::invalid(OFFSETS_TOPIC, topic, "The cluster keeps other records in it"));
        }
    }
    let brokers = |client: Client| Vec::from_iter(keys::list(&client.settings, "bootstrap.servers").map(String::from));
    let has_other_brokers =
        brokers(worker.client(Role::Producer, "", config)) != brokers(worker.internal_client(Role::Producer, ""));
    if has_other_brokers && (is_exactly_once || cluster.is_some() && offsets_topic.is_some()) {
        let message = format!(
            "With exactly-once or {OFFSETS_TOPIC}, a source must produce to the worker's bootstrap.servers, where its offsets and state are kept"
        );
        problems.push(Problem::new("producer.override.bootstrap.servers", message));
    }
    if let Some(topic) = keys::configured_dead_letter_topic(config)
        && let Err(reason) = check_topic_name(topic)
    {
        problems.push(Problem::invalid(DEAD_LETTER_TOPIC, topic, reason));
    }
    if worker.topic_creation {
        problems.extend(TopicRules::new(config).err());
    }
    problems
}
