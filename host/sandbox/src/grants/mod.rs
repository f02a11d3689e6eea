//! What one connector's plugin may reach: what the operator wrote, within the worker's bounds.

mod network;
mod paths;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ferrule_model::config::{Grant, Key, KeyType, Problem, Settings, split_list, trim};
pub use network::HostPattern;

/// The worker's bounds on every grant.
#[derive(Debug, Default)]
pub struct Policy {
    /// `None` allows any.
    pub allowed_hosts: Option<Vec<HostPattern>>,
    /// `None` allows any.
    pub allowed_paths: Option<Vec<PathBuf>>,
    pub allow_link_local: bool,
    pub odbc_drivers: ferrule_odbc::Drivers,
    /// The worker's own listeners, files and folders.
    pub listeners: Vec<SocketAddr>,
    pub protected_paths: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Grants {
    pub(crate) policy: Arc<Policy>,
    hosts: Vec<HostPattern>,
    paths: Vec<PathGrant>,
    pub console: bool,
}

#[derive(Debug)]
struct PathGrant {
    path: PathBuf,
    writable: bool,
    /// If it is a folder, all that lies below it is granted too.
    recursive: bool,
}

impl Grants {
    pub fn none(policy: Arc<Policy>) -> Self {
        Self { policy, hosts: Vec::new(), paths: Vec::new(), console: false }
    }

    /// Each as `host`, `read`, `write` or `console`, with what is granted. A folder with all below it ends in `/**`.
    pub fn list(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let paths = self.paths.iter().map(|PathGrant { path, writable, recursive }| {
            let below = if *recursive && path.is_dir() { "/**" } else { "" };
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            (if *writable { "write" } else { "read" }, Some(format!("{}{below}", path.display())))
        });
        let hosts = self.hosts.iter().map(|host| ("host", Some(host.to_string())));
        hosts.chain(paths).chain(self.console.then_some(("console", None)))
    }

    /// `config` holds the plugin's own keys and the `sandbox.*` ones, as the operator wrote them. Blocks.
    pub fn derive(policy: Arc<Policy>, keys: &[Key], config: &Settings) -> Result<Self, Problem> {
        let mut grants = Self::none(policy);
        for key in keys.iter().filter(|key| !key.name.starts_with("sandbox.")) {
            let Some(value) = config.get(&key.name).map(|value| trim(value)) else { continue };
            let items: Vec<_> = if key.key_type == KeyType::List { split_list(value).collect() } else { vec![value] };
            for item in items.into_iter().filter(|item| !item.is_empty()) {
                // A URL may hold a password, so the value is not quoted.
                let refused = |reason| Problem::new(&key.name, format!("{}: {reason}", key.name));
                match &key.grant {
                    Grant::Nothing => Ok(()),
                    Grant::Host(port_key) => {
                        let default =
                            keys.iter().find(|key| key.name == *port_key).and_then(|k| k.default_value.as_ref());
                        let port = config.get(port_key).or(default).and_then(|port| trim(port).parse().ok());
                        HostPattern::exact(item, port).and_then(|host| grants.add_host(host))
                    }
                    Grant::Url(ports) => HostPattern::in_url(item, ports)
                        .and_then(|hosts| hosts.into_iter().try_for_each(|host| grants.add_host(host))),
                    Grant::ReadPath => grants.add_path(item, false, false),
                    Grant::WritePath => grants.add_path(item, true, false),
                }
                .map_err(refused)?;
            }
        }
        let list = |key: &'static str| config.get(key).into_iter().flat_map(|v| split_list(v)).map(move |v| (key, v));
        for (key, item) in list("sandbox.hosts") {
            let added = item.parse().and_then(|host| grants.add_host(host));
            added.map_err(|reason| Problem::invalid(key, item, reason))?;
        }
        for (key, item) in list("sandbox.read.paths").chain(list("sandbox.write.paths")) {
            grants
                .add_path(item, key == "sandbox.write.paths", true)
                .map_err(|why| Problem::invalid(key, item, why))?;
        }
        grants.console = config.get("sandbox.console").is_some_and(|value| trim(value).eq_ignore_ascii_case("true"));
        Ok(grants)
    }
}
