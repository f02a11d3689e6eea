//! Limits what a config that comes over REST may read on the worker's machine, and what it may reach. A stored config is trusted.

use ferrule_config::{Result, WorkerConfig, keys, override_prefix};
use ferrule_model::config::{Grant, Key, Problem, Settings, split_list, trim};
use ferrule_sandbox::Policy;
use ferrule_topics::Role;

use crate::plugins::Plugins;
use crate::transforms::{TransformKind, TransformSpec};

const KEY_STORE_KEYS: [&str; 2] = ["ssl.truststore.location", "ssl.keystore.location"];
const SERVER_KEYS: [&str; 2] = [".override.bootstrap.servers", ".schema.registry.url"];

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
        forbidden.extend(keys_granting_paths(plugins, config).await?);
    }
    let remedy = "Add its folder to the worker's sandbox.allowed.paths";
    let problem = |key: &String| {
        Problem::new(key, format!("{key} names a file that a config sent over REST may not use. {remedy}"))
    };
    let mut problems = Vec::from_iter(forbidden.iter().map(problem));
    problems.extend(Role::ALL.into_iter().filter_map(|role| leaked_login(worker, role, config)));
    problems.extend(forbidden_servers(policy, config));
    Ok(problems)
}

/// The worker itself connects to brokers and registries, so no grant limits them.
fn forbidden_servers(policy: &Policy, config: &Settings) -> Vec<Problem> {
    let names_servers =
        |key: &str| keys::is_hidden_from_plugin(key) && SERVER_KEYS.iter().any(|suffix| key.ends_with(suffix));
    let mut problems = Vec::new();
    for (key, servers) in config.iter().filter(|(key, _)| names_servers(key)) {
        if let Err(reason) = split_list(servers).try_for_each(|server| policy.check_server(server)) {
            problems.push(Problem::new(key, format!("{key}: {reason}")));
        }
    }
    problems
}

/// The worker itself reads the key stores of clients and converters, so no grant limits them.
fn forbidden_key_stores(worker: &WorkerConfig, policy: &Policy, config: &Settings) -> Vec<String> {
    let is_allowed = |path: &str| match policy.allowed_paths {
        Some(_) => policy.allows_path(path.as_ref()),
        None => !worker.rest.is_exposed,
    };
    let names_key_store =
        |key: &str| keys::is_hidden_from_plugin(key) && KEY_STORE_KEYS.iter().any(|suffix| key.ends_with(suffix));
    let is_forbidden =
        |key: &&String| names_key_store(key) && keys::non_blank(config, key).is_some_and(|path| !is_allowed(path));
    config.keys().filter(is_forbidden).cloned().collect()
}

/// A plugin that is not found here is reported by the checks that follow.
async fn keys_granting_paths(plugins: &Plugins, config: &Settings) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if let Ok(plugin) = plugins.find_connector(config).await {
        found.extend(path_keys("", plugin.keys().await?, &keys::for_grants(config, plugin.kind)));
    }
    for spec in TransformSpec::all(plugins, config).await.unwrap_or_default() {
        if let TransformKind::Plugin(plugin) = &spec.kind {
            found.extend(path_keys(&spec.prefix, plugin.keys().await?, &spec.settings));
        }
    }
    Ok(found)
}

fn path_keys(prefix: &str, defined: &[Key], settings: &Settings) -> Vec<String> {
    let defined = defined.iter().filter(|key| matches!(key.grant, Grant::ReadPath | Grant::WritePath));
    let names = defined.map(|key| key.name.as_str()).chain(["sandbox.read.paths", "sandbox.write.paths"]);
    names.filter(|name| keys::non_blank(settings, name).is_some()).map(|name| format!("{prefix}{name}")).collect()
}

/// A client that is pointed at other brokers would send them the worker's password.
fn leaked_login(worker: &WorkerConfig, role: Role, config: &Settings) -> Option<Problem> {
    let brokers_key = format!("{}bootstrap.servers", override_prefix(role));
    let login_key = format!("{}sasl.jaas.config", override_prefix(role));
    let brokers = config.get(&brokers_key)?;
    let inherited = worker.client(role, "", &Settings::new()).settings;
    let has_other_brokers = inherited.get("bootstrap.servers").is_none_or(|own| trim(own) != trim(brokers));
    let inherits_login = inherited.contains_key("sasl.jaas.config") && !config.contains_key(&login_key);
    let message = format!("{brokers_key} would send the worker's login to other brokers. Set {login_key} too");
    (has_other_brokers && inherits_login).then(|| Problem::new(brokers_key, message))
}
