//! Limits what a config that comes over REST may read on the worker's machine, and what it may reach. A stored config is trusted.

use ferrule_config::{RegistryConfig, Result, SignalChannels, WorkerConfig, converter_key, keys, override_prefix};
use ferrule_credentials::Reach;
use ferrule_data::converters::RecordPart;
use ferrule_model::config::{Grant, Key, Problem, Settings, split_list};
use ferrule_sandbox::Policy;
use ferrule_topics::Role;

use crate::converters::ConverterSpec;
use crate::plugins::Plugins;
use crate::transforms::{TransformKind, TransformSpec, aliases};

const KEY_STORE_KEYS: [&str; 2] = ["ssl.truststore.location", "ssl.keystore.location"];
const JAAS: &str = "sasl.jaas.config";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";

/// Lists what the config may not use. Forbidden key stores are also removed from it, so that no later check opens them.
pub async fn admit(
    worker: &WorkerConfig,
    policy: &Policy,
    plugins: &Plugins,
    config: &mut Settings,
) -> Result<Vec<Problem>> {
    let mut forbidden = forbidden_key_stores(worker, policy, config);
    config.retain(|key, _| !forbidden.contains(key));
    // Where `sandbox.allowed.paths` is set, the sandbox itself holds every grant to it.
    if worker.rest.is_exposed && policy.allowed_paths.is_none() {
        forbidden.extend(keys_granting_paths(worker, plugins, config).await?);
    }
    let mut problems = Vec::from_iter(forbidden.iter().map(|key| forbidden_file(key)));
    problems.extend(Role::ALL.into_iter().filter_map(|role| leaked_login(worker, role, config)));
    problems.extend(forbidden_brokers(policy, config));
    let mut reaches = Vec::from_iter(Role::ALL.into_iter().filter_map(|role| own_login(worker, role, config)));
    reaches.extend(signal_channels(worker, config));
    reaches.extend(registries(worker, plugins, config).await);
    problems.extend(reaches.iter().filter_map(|(key, reach)| forbidden_reach(worker, policy, key, reach)));
    Ok(problems)
}

fn forbidden_file(key: &str) -> Problem {
    let remedy = "Add its folder to the worker's sandbox.allowed.paths";
    Problem::new(key, format!("{key} names a file that a config sent over REST may not use. {remedy}"))
}

fn allows_file(worker: &WorkerConfig, policy: &Policy, path: &str) -> bool {
    match policy.allowed_paths {
        Some(_) => policy.allows_path(path.as_ref()),
        None => !worker.rest.is_exposed,
    }
}

/// The worker itself connects to brokers, registries and token endpoints, so no grant limits them.
fn forbidden_brokers(policy: &Policy, config: &Settings) -> Vec<Problem> {
    let names_brokers = |key: &str| {
        let is_for_signals = key == keys::SIGNAL_BROKERS || key == "signal.consumer.bootstrap.servers";
        is_for_signals || keys::is_hidden_from_plugin(key) && key.ends_with(".override.bootstrap.servers")
    };
    let mut problems = Vec::new();
    for (key, servers) in config.iter().filter(|(key, _)| names_brokers(key)) {
        if let Err(reason) = split_list(servers).try_for_each(|server| policy.check_server(server)) {
            problems.push(Problem::new(key, format!("{key}: {reason}")));
        }
    }
    problems
}

fn forbidden_reach(worker: &WorkerConfig, policy: &Policy, key: &str, reach: &Reach) -> Option<Problem> {
    if let Err(reason) = reach.servers.iter().try_for_each(|server| policy.check_server(server)) {
        return Some(Problem::new(key, format!("{key}: {reason}")));
    }
    if reach.uses_machine_identity && worker.rest.is_exposed {
        let remedy = "Put that login into the worker's config";
        let message = format!("{key} logs in as the worker's machine, which a config sent over REST may not. {remedy}");
        return Some(Problem::new(key, message));
    }
    reach.files.iter().any(|file| !allows_file(worker, policy, file)).then(|| forbidden_file(key))
}

/// Gives the reach of a Kafka login that the connector has changed, with the key to blame.
fn own_login(worker: &WorkerConfig, role: Role, config: &Settings) -> Option<(String, Reach)> {
    let prefix = override_prefix(role);
    let key = config.keys().find(|key| key.strip_prefix(&prefix).is_some_and(|name| name.starts_with("sasl.")))?;
    let client = worker.client(role, "", config);
    let inherited = worker.client(role, "", &Settings::new());
    let reach = client.login_reach();
    let is_inherited = reach == inherited.login_reach() && client.settings.get(JAAS) == inherited.settings.get(JAAS);
    (!is_inherited).then(|| (key.clone(), reach))
}

fn signal_channels(worker: &WorkerConfig, config: &Settings) -> Vec<(String, Reach)> {
    let SignalChannels { topic, file } = SignalChannels::new(worker, config);
    let of_file = file.map(|file| (keys::SIGNAL_FILE.into(), Reach { files: vec![file], ..Reach::default() }));
    let login_key = format!("{}.{JAAS}", keys::SIGNAL_CONSUMER);
    let of_login =
        topic.filter(|_| config.contains_key(&login_key)).map(|topic| (login_key, topic.client.login_reach()));
    of_file.into_iter().chain(of_login).collect()
}

/// Lists the settings that name converters: the connector's own, and those of transforms for their side inputs.
fn converter_settings(config: &Settings) -> Vec<(String, Settings, RecordPart)> {
    let of_transforms = aliases("transforms", config).map(|alias| (alias.prefix, alias.settings));
    let mut found = Vec::new();
    for (prefix, settings) in [(String::new(), config.clone())].into_iter().chain(of_transforms) {
        let named = RecordPart::ALL.into_iter().filter(|part| settings.contains_key(&converter_key(*part)));
        found.extend(named.map(|part| (prefix.clone(), settings.clone(), part)));
    }
    found
}

/// Gives the reach of each converter's registry client. A converter that cannot be set up is reported by later checks.
async fn registries(worker: &WorkerConfig, plugins: &Plugins, config: &Settings) -> Vec<(String, Reach)> {
    let mut reaches = Vec::new();
    for (prefix, settings, part) in converter_settings(config) {
        let registry = match ConverterSpec::find(worker, plugins, part, &settings).await {
            Ok(Some(spec)) => spec.registry().ok().flatten().map(|registry| RegistryConfig::new(&registry)),
            Ok(None) => {
                let built = worker.converter(part, &settings).ok().and_then(|config| config.build(&settings).ok());
                built.and_then(|mut built| built.registry().map(|registry| RegistryConfig::new(registry)))
            }
            Err(_) => None,
        };
        if let Some(Ok(registry)) = registry {
            reaches.push((format!("{prefix}{}", converter_key(part)), registry.reach()));
        }
    }
    reaches
}

/// The worker itself reads the key stores of clients and converters, so no grant limits them.
fn forbidden_key_stores(worker: &WorkerConfig, policy: &Policy, config: &Settings) -> Vec<String> {
    let is_allowed = |path: &str| allows_file(worker, policy, path);
    let names_key_store =
        |key: &str| keys::is_hidden_from_plugin(key) && KEY_STORE_KEYS.iter().any(|suffix| key.ends_with(suffix));
    let is_forbidden =
        |key: &&String| names_key_store(key) && keys::non_blank(config, key).is_some_and(|path| !is_allowed(path));
    config.keys().filter(is_forbidden).cloned().collect()
}

/// A plugin that is not found here is reported by the checks that follow.
async fn keys_granting_paths(worker: &WorkerConfig, plugins: &Plugins, config: &Settings) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if let Ok(plugin) = plugins.find_connector(config).await {
        found.extend(path_keys("", plugin.keys().await?, &keys::for_grants(config, plugin.kind)));
    }
    for spec in TransformSpec::all(plugins, config).await.unwrap_or_default() {
        if let TransformKind::Plugin(plugin) = &spec.kind {
            found.extend(path_keys(&spec.prefix, plugin.keys().await?, &spec.settings));
        }
    }
    for (prefix, settings, part) in converter_settings(config) {
        if let Ok(Some(spec)) = ConverterSpec::find(worker, plugins, part, &settings).await {
            found.extend(path_keys(&(prefix + &spec.prefix()), spec.plugin.keys().await?, &spec.config.options));
        }
    }
    Ok(found)
}

fn path_keys(prefix: &str, defined: &[Key], settings: &Settings) -> Vec<String> {
    let defined = defined.iter().filter(|key| matches!(key.grant, Grant::ReadPath | Grant::WritePath));
    let names = defined.map(|key| key.name.as_str()).chain(["sandbox.read.paths", "sandbox.write.paths"]);
    names.filter(|name| keys::non_blank(settings, name).is_some()).map(|name| format!("{prefix}{name}")).collect()
}

/// A client that is pointed at other brokers or at another token endpoint would send them the worker's password.
fn leaked_login(worker: &WorkerConfig, role: Role, config: &Settings) -> Option<Problem> {
    let prefix = override_prefix(role);
    let client = worker.client(role, "", config);
    let inherited = worker.client(role, "", &Settings::new());
    let is_inherited =
        |key: &&str| inherited.settings.contains_key(*key) && !config.contains_key(&format!("{prefix}{key}"));
    let login_key = [JAAS, CLIENT_SECRET].into_iter().find(is_inherited)?;
    let is_changed = |key: &&str| keys::non_blank(&client.settings, key) != keys::non_blank(&inherited.settings, key);
    let (key, others) = match ["bootstrap.servers", "sasl.oauthbearer.token.endpoint.url"].into_iter().find(is_changed)
    {
        Some("bootstrap.servers") => ("bootstrap.servers", "other brokers"),
        Some(endpoint) => (endpoint, "another token endpoint"),
        // Strimzi names the endpoint among the JAAS options.
        None if client.login_reach().servers.iter().any(|server| !inherited.login_reach().servers.contains(server)) => {
            (JAAS, "another token endpoint")
        }
        None => return None,
    };
    let message = format!("{prefix}{key} would send the worker's login to {others}. Set {prefix}{login_key} too");
    Some(Problem::new(format!("{prefix}{key}"), message))
}
