//! The worker's settings, and the Kafka clients and converters that they make together with a connector's.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrule_data::converters::{self, Converters, RecordPart};
use ferrule_machine::{memory_share, user_cache_dir};
use ferrule_model::Error;
use ferrule_model::config::{Config, Problem, Settings, trim, with_prefix};
use ferrule_sandbox::{CacheDirs, Limits, OdbcDrivers, Policy, ScratchSpace};
use ferrule_topics::{Client, EmbeddedOptions, Role, is_security_key};

use crate::clients::{OverridePolicy, is_critical_client_key, override_prefix};
use crate::cluster::ClusterConfig;
use crate::converters::{ConverterConfig, converter_key};
use crate::environment::Environment;
use crate::files::ConfigFile;
use crate::keys;
use crate::providers::{Origin, Providers, Resolved};
use crate::rest::{self, RestConfig};
use crate::secrets::Secrets;
use crate::worker_keys::{check_unknown_keys, worker_keys};

pub struct WorkerConfig {
    pub rest: RestConfig,
    /// A standalone worker has none.
    pub cluster: Option<ClusterConfig>,
    /// The settings have their placeholders filled in.
    pub settings: Settings,
    pub providers: Providers,
    /// The values that providers supplied for the worker's own placeholders.
    pub secrets: Arc<Secrets>,
    pub data_dir: PathBuf,
    pub cache_dirs: CacheDirs,
    pub plugin_path: Vec<PathBuf>,
    /// The references of the plugins that are fetched from registries.
    pub plugin_artifacts: Vec<String>,
    /// This is `None` when topics are on Kafka.
    pub embedded: Option<EmbeddedOptions>,
    pub commit_interval: Duration,
    pub flush_timeout: Duration,
    pub stop_timeout: Duration,
    pub topic_creation: bool,
    pub topic_tracking: bool,
    pub topic_tracking_reset: bool,
    pub override_policy: OverridePolicy,
    /// These apply to a connector that sets no limits of its own.
    pub limits: Limits,
    pub restart_limit: u32,
    /// No connector may set higher limits than these.
    pub max_limits: Limits,
    policy: Policy,
}

impl WorkerConfig {
    /// `connector_files` are not read. They are only noted, so that no plugin is granted them.
    pub fn load(
        file: Option<&ConfigFile>,
        environment: &Environment,
        connector_files: &[PathBuf],
    ) -> Result<Self, String> {
        let mut config_files = Vec::from_iter(file.map(|file| file.path.clone()));
        config_files.extend_from_slice(connector_files);
        let in_file = |message: String| match file {
            Some(file) => format!("{}: {message}", file.path.display()),
            None => message,
        };
        let written = environment.apply(file.map(ConfigFile::worker_settings).transpose()?)?;
        let providers = Providers::new(&written).map_err(in_file)?;
        let resolved = providers.resolve(written, Origin::Operator).and_then(Resolved::complete);
        let Resolved { settings, secrets, .. } = resolved.map_err(|problem| in_file(problem.message))?;
        // Whoever reads the log needs the worker's own address, even if that comes from a provider.
        let mut private = settings.clone();
        private.retain(|key, _| !key.ends_with("listeners") && !key.starts_with("rest.advertised."));
        let secrets = Arc::new(secrets.used_in(&private));
        Self::new(settings, providers, secrets.clone(), config_files)
            .map_err(|error| in_file(secrets.redact(&error.message)))
    }

    fn new(
        mut settings: Settings,
        providers: Providers,
        secrets: Arc<Secrets>,
        config_files: Vec<PathBuf>,
    ) -> Result<Self, Error> {
        for part in RecordPart::ALL {
            let default = if part == RecordPart::Header { converters::SIMPLE_HEADER } else { converters::JSON };
            settings.entry(converter_key(part)).or_insert_with(|| default.name.into());
        }
        let config = Config::new(&worker_keys(), settings.clone())?;
        check_unknown_keys(&settings)?;
        let millis = |key| config.get(key).map(Duration::from_millis);
        // A plugin that passes its own limit fails alone, where the container's limit would kill the whole worker.
        let memory_bytes = |key, parts| {
            config.get(key).map(|bytes| if settings.contains_key(key) { bytes } else { memory_share(bytes, parts) })
        };
        let data_dir = data_dir(&config)?;
        let cache_dirs = match config.optional::<PathBuf>("cache.dir")? {
            Some(chosen) => chosen.into(),
            // A plugin that `ferrule plugin check` has compiled need not be compiled again.
            None => CacheDirs { own: data_dir.join("cache"), shared: user_cache_dir() },
        };
        let plugin_path = paths(&config, "plugin.path");
        let mut protected_paths = vec![data_dir.clone(), cache_dirs.own.clone()];
        protected_paths.extend(user_cache_dir());
        protected_paths.extend(plugin_path.clone());
        protected_paths.extend(config_files);
        protected_paths.extend(rest::secret_files(&config));
        protected_paths.extend(std::env::current_exe());
        let embedded = EmbeddedOptions {
            partitions: config.get("embedded.partitions")?,
            max_bytes: config.get("embedded.max.bytes")?,
            retention: config.optional("embedded.retention.ms")?.map(Duration::from_millis),
        };
        let worker = Self {
            rest: RestConfig::new(&config)?,
            cluster: ClusterConfig::new(&config)?,
            providers,
            secrets,
            data_dir,
            cache_dirs,
            plugin_path,
            plugin_artifacts: keys::list(&settings, "plugin.artifacts").map(Into::into).collect(),
            embedded: config.text("bootstrap.servers").is_none().then_some(embedded),
            commit_interval: millis("offset.flush.interval.ms")?,
            flush_timeout: millis("offset.flush.timeout.ms")?,
            stop_timeout: millis("task.shutdown.graceful.timeout.ms")?,
            topic_creation: config.get("topic.creation.enable")?,
            topic_tracking: config.get("topic.tracking.enable")?,
            topic_tracking_reset: config.get("topic.tracking.allow.reset")?,
            override_policy: OverridePolicy::new(&config)?,
            limits: Limits {
                memory_bytes: memory_bytes("sandbox.memory.bytes", 2)?,
                call_time: millis("sandbox.call.timeout.ms")?,
            },
            restart_limit: config.get("sandbox.restart.limit")?,
            max_limits: Limits {
                memory_bytes: memory_bytes("sandbox.max.memory.bytes", 1)?,
                call_time: millis("sandbox.max.call.timeout.ms")?,
            },
            policy: sandbox_policy(&config, &settings, protected_paths)?,
            settings,
        };
        for part in RecordPart::ALL {
            worker.converter(part, &Settings::new())?.check()?;
        }
        for role in Role::ALL {
            worker.check_client(role).map_err(Error::bad_config)?;
        }
        Ok(worker)
    }

    /// `listeners` are the addresses that the REST API has bound, which no plugin may reach.
    pub fn policy(&self, listeners: Vec<SocketAddr>) -> Policy {
        Policy { listeners, ..self.policy.clone() }
    }

    /// Lays a connector's overrides over the worker's settings for a role. As in Connect, only an admin client inherits
    /// the worker's unprefixed security settings.
    pub fn client(&self, role: Role, id: &str, connector: &Settings) -> Client {
        let mut settings = self.settings.clone();
        settings.retain(|key, _| key == "bootstrap.servers" || role == Role::Admin && is_security_key(key));
        settings.insert("client.id".into(), id.into());
        if let Some(cluster) = &self.cluster
            && role == Role::Consumer
        {
            // Otherwise a dead worker's sinks would keep their partitions long after their tasks have moved.
            settings.extend(cluster.session_settings());
        }
        settings.extend(with_prefix(&self.settings, &format!("{}.", role.name())));
        settings.extend(with_prefix(connector, &override_prefix(role)));
        Client::new(role, settings)
    }

    /// Makes a client for the cluster's own topics and group. As in Connect, it has only the unprefixed settings.
    pub fn internal_client(&self, role: Role, id: &str) -> Client {
        let mut settings = self.settings.clone();
        settings.retain(|key, _| key == "bootstrap.servers" || is_security_key(key));
        settings.insert("client.id".into(), id.into());
        // A broker that has come back must be found before the session expires.
        settings.insert("reconnect.backoff.max.ms".into(), "1000".into());
        if let Some(cluster) = &self.cluster
            && role == Role::Consumer
        {
            settings.extend(cluster.session_settings());
            settings.insert("max.poll.interval.ms".into(), cluster.rebalance_timeout.as_millis().to_string());
        }
        Client::new(role, settings)
    }

    /// Makes a client for requests that name no connector.
    pub fn admin_client(&self) -> Client {
        self.client(Role::Admin, "ferrule-worker", &Settings::new())
    }

    pub fn consumer_group(&self, name: &str, connector: &Settings) -> String {
        let client = self.client(Role::Consumer, "", connector);
        client.settings.get("group.id").map_or_else(|| format!("connect-{name}"), |group| trim(group).into())
    }

    /// Finds a broker address or a credential that `client` would not use, among the keys of `settings` under `prefix`.
    pub fn unused_client_setting(&self, client: &Client, settings: &Settings, prefix: &str) -> Option<Problem> {
        let mut written = with_prefix(settings, prefix);
        written.retain(|_, value| !trim(value).is_empty());
        let problem = |key: &str, reason: &str| {
            Problem::new(format!("{prefix}{key}"), format!("{prefix}{key} would have no effect, because {reason}"))
        };
        if self.embedded.is_some() {
            let key = written.keys().find(|key| *key == "bootstrap.servers")?;
            return Some(problem(key, "topics are embedded. Set the worker's bootstrap.servers"));
        }
        if client.settings.contains_key("security.protocol") {
            return None;
        }
        let is_credential =
            |key: &&String| key.starts_with("sasl.jaas") || key.starts_with("ssl.") && key.contains("store.");
        let key = written.keys().find(is_credential)?;
        Some(problem(key, &format!("the client would speak plain text. Set {prefix}security.protocol")))
    }

    fn check_client(&self, role: Role) -> Result<(), String> {
        let client = self.client(role, "ferrule", &Settings::new());
        let review = client.review();
        // A connector may still supply what a producer or consumer lacks, such as its login.
        let is_final = |problem: &&Problem| role == Role::Admin || client.settings.contains_key(&problem.key);
        if let Some(problem) = review.problems.iter().find(is_final) {
            return Err(format!("{} settings: {}", role.name(), problem.message));
        }
        let prefix = format!("{}.", role.name());
        if let Some(problem) = self.unused_client_setting(&client, &self.settings, &prefix) {
            return Err(problem.message);
        }
        let overrides = with_prefix(&self.settings, &override_prefix(role));
        if let Some(key) = overrides.keys().find(|key| is_critical_client_key(key)) {
            return Err(format!("{prefix}override.{key} is a connector's key. For the worker, write {prefix}{key}"));
        }
        // `admin.listeners` belongs to the REST API, and only looks like a setting of the admin client.
        for key in review.ignored.iter().filter(|key| role != Role::Admin || !key.starts_with("listeners")) {
            tracing::warn!("the {} setting {key} has no effect", role.name());
        }
        Ok(())
    }

    /// A connector that names a converter inherits none of the worker's options for it.
    pub fn converter(&self, part: RecordPart, connector: &Settings) -> Result<ConverterConfig, Problem> {
        let names_its_own = connector.contains_key(&converter_key(part));
        ConverterConfig::new(part, if names_its_own { connector } else { &self.settings })
    }

    /// The part that a plugin converts is left null.
    pub fn converters(&self, connector: &Settings) -> Result<Converters, Error> {
        let build = |part| self.converter(part, connector)?.build(connector);
        Ok(Converters {
            key: build(RecordPart::Key)?,
            value: build(RecordPart::Value)?,
            header: build(RecordPart::Header)?,
        })
    }
}

fn paths(config: &Config, key: &str) -> Vec<PathBuf> {
    config.list(key).into_iter().filter(|path| !path.is_empty()).map(PathBuf::from).collect()
}

fn data_dir(config: &Config) -> Result<PathBuf, Error> {
    let default = match config.text("offset.storage.file.filename") {
        None | Some("") => "ferrule-data".into(),
        Some(java_offsets) => format!("{java_offsets}.ferrule").into(),
    };
    Ok(config.optional("data.dir")?.unwrap_or(default))
}

/// The policy lacks the listeners, which are not bound yet.
fn sandbox_policy(config: &Config, settings: &Settings, protected_paths: Vec<PathBuf>) -> Result<Policy, Error> {
    const HOSTS: &str = "sandbox.allowed.hosts";
    const PATHS: &str = "sandbox.allowed.paths";
    const DNS_SERVERS: &str = "sandbox.dns.servers";
    let dns_server = |server: &str| {
        server.parse().map_err(|_| {
            Error::bad_config(format!("{DNS_SERVERS}: write each as an address and a port, such as 192.0.2.1:53"))
        })
    };
    let hosts = |key: &str| {
        let parse = |host: &str| host.parse().map_err(|reason| Error::bad_config(format!("{key}: {reason}")));
        keys::list(settings, key).map(parse).collect::<Result<_, _>>()
    };
    Ok(Policy {
        allowed_hosts: config.text(HOSTS).map(|_| hosts(HOSTS)).transpose()?,
        allowed_paths: config.text(PATHS).map(|_| paths(config, PATHS)),
        allow_link_local: config.get("sandbox.allow.link.local")?,
        aws_hosts: hosts("sandbox.aws.hosts")?,
        dns_servers: keys::list(settings, DNS_SERVERS).map(dns_server).collect::<Result<_, _>>()?,
        scratch: ScratchSpace {
            folder: data_dir(config)?.join("scratch"),
            max_bytes: config.get("sandbox.scratch.bytes")?,
        },
        odbc_drivers: OdbcDrivers::new(settings).map_err(Error::bad_config)?,
        listeners: Vec::new(),
        protected_paths,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clusters_worker_listens_on_loopback_by_default() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let topics = "config.storage.topic=c\noffset.storage.topic=o\nstatus.storage.topic=s";
        std::fs::write(&file, format!("group.id=g\nbootstrap.servers=127.0.0.1:1\n{topics}")).unwrap();
        let config =
            WorkerConfig::load(Some(&ConfigFile::read(file.path()).unwrap()), &Environment::default(), &[]).unwrap();
        let listeners = Vec::from_iter(config.rest.listeners.iter().map(|one| (one.host.as_str(), one.port)));
        assert_eq!(listeners, [("127.0.0.1", 8083)]);
    }
}
