//! What one connector's plugin may reach: what the operator wrote in its config, within the worker's policy.

mod host_pattern;
mod policy;
mod real_path;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrule_model::config::{Grant, Key, KeyType, Problem, Settings, split_list, trim};

pub use self::host_pattern::HostPattern;
pub use self::policy::Policy;
use self::real_path::real_path;

/// Every method that takes or returns a path follows links, and so blocks.
#[derive(Debug)]
pub struct Grants {
    pub(crate) policy: Arc<Policy>,
    hosts: Vec<HostPattern>,
    paths: Vec<PathGrant>,
    pub console: bool,
    /// A config for AWS names no host, so the bundled plugins get those of the worker's `sandbox.aws.hosts`.
    pub has_aws_hosts: bool,
}

#[derive(Debug)]
struct PathGrant {
    path: PathBuf,
    access: Access,
    scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// This includes reading.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    File,
    /// If the path is a folder, everything below it is granted too.
    Tree,
}

/// A granted folder, as WASI needs it.
pub struct GrantedFolder<'a> {
    pub as_written: &'a Path,
    pub real: PathBuf,
    pub access: Access,
}

impl Access {
    fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }

    fn config_key(self) -> &'static str {
        match self {
            Self::Read => "sandbox.read.paths",
            Self::Write => "sandbox.write.paths",
        }
    }
}

impl PathGrant {
    fn covers(&self, real: &Path, access: Access) -> bool {
        if access == Access::Write && self.access == Access::Read {
            return false;
        }
        real_path(&self.path).is_ok_and(|root| real == root || (self.scope == Scope::Tree && real.starts_with(root)))
    }

    fn is_folder(&self) -> bool {
        self.scope == Scope::Tree && self.path.is_dir()
    }
}

impl Grants {
    pub fn none(policy: Arc<Policy>) -> Self {
        Self { policy, hosts: Vec::new(), paths: Vec::new(), console: false, has_aws_hosts: false }
    }

    /// `config` holds the plugin's own keys and the `sandbox.*` ones, as the operator wrote them. This call blocks.
    pub fn derive(policy: Arc<Policy>, keys: &[Key], config: &Settings) -> Result<Self, Problem> {
        let mut grants = Self::none(policy);
        for key in keys.iter().filter(|key| !key.name.starts_with("sandbox.")) {
            let Some(value) = config.get(&key.name).map(|value| trim(value)) else { continue };
            let items: Vec<_> = if key.key_type == KeyType::List { split_list(value).collect() } else { vec![value] };
            for item in items.into_iter().filter(|item| !item.is_empty()) {
                // A URL may hold a password, so the message does not quote the value.
                let refusal = |reason| Problem::new(&key.name, format!("{}: {reason}", key.name));
                grants.add_declared(&key.grant, item, keys, config).map_err(refusal)?;
            }
        }
        grants.add_sandbox_keys(config)?;
        Ok(grants)
    }

    /// Grants one value of a key that the plugin has declared as a host, a URL or a path.
    fn add_declared(&mut self, grant: &Grant, value: &str, keys: &[Key], config: &Settings) -> Result<(), String> {
        match grant {
            Grant::Nothing => Ok(()),
            // A list of Kafka's brokers may name a protocol before each.
            Grant::Host(port_key) if port_key.is_empty() => {
                HostPattern::of_server(value)?.into_iter().try_for_each(|host| self.add_host(host))
            }
            Grant::Host(port_key) => {
                let default = keys.iter().find(|key| key.name == *port_key).and_then(|key| key.default_value.as_ref());
                let port = config.get(port_key).or(default).and_then(|port| trim(port).parse().ok());
                self.add_host(HostPattern::exact(value, port)?)
            }
            Grant::Url(ports) => {
                HostPattern::in_url(value, ports)?.into_iter().try_for_each(|host| self.add_host(host))
            }
            Grant::ReadPath => self.add_path(value, Access::Read, Scope::File),
            Grant::WritePath => self.add_path(value, Access::Write, Scope::File),
        }
    }

    fn add_sandbox_keys(&mut self, config: &Settings) -> Result<(), Problem> {
        let items = |key: &str| config.get(key).into_iter().flat_map(|value| split_list(value));
        for item in items("sandbox.hosts") {
            let refusal = |reason: String| Problem::invalid("sandbox.hosts", item, reason);
            self.add_host(item.parse().map_err(refusal)?).map_err(refusal)?;
        }
        for access in [Access::Read, Access::Write] {
            let key = access.config_key();
            for item in items(key) {
                self.add_path(item, access, Scope::Tree).map_err(|reason| Problem::invalid(key, item, reason))?;
            }
        }
        self.console = config.get("sandbox.console").is_some_and(|value| trim(value).eq_ignore_ascii_case("true"));
        Ok(())
    }

    fn add_host(&mut self, host: HostPattern) -> Result<(), String> {
        self.policy.check_host(&host)?;
        self.hosts.push(host);
        Ok(())
    }

    fn add_path(&mut self, path: &str, access: Access, scope: Scope) -> Result<(), String> {
        let real = real_path(Path::new(path))?;
        match scope {
            Scope::File => self.policy.check_file(&real)?,
            Scope::Tree => self.policy.check_tree(&real)?,
        }
        self.paths.push(PathGrant { path: path.into(), access, scope });
        Ok(())
    }

    /// Lists each grant's kind (`host`, `read`, `write` or `console`) and its target. A whole folder ends in `/**`.
    pub fn list(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let hosts = self.hosts.iter().map(|host| ("host", Some(host.to_string())));
        let paths = self.paths.iter().map(|grant| {
            let suffix = if grant.is_folder() { "/**" } else { "" };
            let path = std::path::absolute(&grant.path).unwrap_or_else(|_| grant.path.clone());
            (grant.access.verb(), Some(format!("{}{suffix}", path.display())))
        });
        hosts.chain(paths).chain(self.console.then_some(("console", None)))
    }

    pub(crate) fn check_host(&self, host: &str, port: u16) -> Result<(), String> {
        let wanted = HostPattern::new(host, Some(port));
        if self.hosts.iter().any(|granted| granted.covers(&wanted)) {
            return Ok(());
        }
        if self.has_aws_hosts && self.check_aws_identity(host, port).is_ok() {
            return self.policy.check_host(&wanted);
        }
        Err(format!("the plugin is not granted to connect to {wanted}. If it should be, add it to sandbox.hosts"))
    }

    /// Passes if any port of the host is granted.
    pub(crate) fn check_name(&self, host: &str) -> Result<(), String> {
        let wanted = HostPattern::new(host, None);
        if self.hosts.iter().any(|granted| granted.covers_host(&wanted)) {
            return Ok(());
        }
        Err(format!("the plugin is not granted to look up {wanted}. If it should be, add it to sandbox.hosts"))
    }

    pub(crate) fn check_aws_identity(&self, host: &str, port: u16) -> Result<(), String> {
        let wanted = HostPattern::new(host, Some(port));
        if self.policy.aws_hosts.iter().any(|granted| granted.covers(&wanted)) {
            return Ok(());
        }
        Err(format!(
            "the plugin is not granted the worker's AWS identity. Give the connector an access key, or add {wanted} to \
             the worker's sandbox.aws.hosts"
        ))
    }

    /// Returns where a granted path leads. The policy is checked again, because links may have changed since the grant.
    pub(crate) fn check_path(&self, path: &str, access: Access) -> Result<PathBuf, String> {
        let real = real_path(Path::new(path))?;
        if !self.paths.iter().any(|grant| grant.covers(&real, access)) {
            let verb = access.verb();
            let key = access.config_key();
            return Err(format!("the plugin is not granted to {verb} {path:.1000}. If it should be, add it to {key}"));
        }
        self.policy.check_file(&real)?;
        Ok(real)
    }

    pub(crate) fn folders(&self) -> Result<Vec<GrantedFolder<'_>>, String> {
        let folders = self.paths.iter().filter(|grant| grant.is_folder()).map(|grant| {
            let real = real_path(&grant.path)?;
            self.policy.check_tree(&real)?;
            Ok(GrantedFolder { as_written: &grant.path, real, access: grant.access })
        });
        folders.collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::Access::{Read, Write};
    use super::*;

    #[test]
    fn links_and_dots_lead_nowhere_that_was_not_granted() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name).to_str().unwrap().to_owned();
        std::fs::create_dir(at("in")).unwrap();
        symlink(at("data/new"), at("in/dangling")).unwrap();
        symlink("../beside", at("in/out")).unwrap();
        let policy = Policy { protected_paths: vec![at("data").into()], ..Policy::default() };
        let mut grants = Grants::none(policy.into());
        grants.add_path(&at("in"), Write, Scope::Tree).unwrap();
        grants.add_path(&at("one"), Read, Scope::File).unwrap();

        assert!(grants.check_path(&at("in/sub/../file"), Write).is_ok());
        assert!(grants.check_path(&at("in/../one"), Read).is_ok());
        let refused = [("one", Write), ("one/x", Read), ("in/../beside", Read), ("in/out", Read), ("inner", Read)];
        for (path, access) in refused {
            assert!(grants.check_path(&at(path), access).unwrap_err().contains("not granted"), "{path}");
        }
        for path in [at("in/dangling"), at("data"), at(""), "/proc/self/environ".into(), "/dev/stdout".into()] {
            assert!(grants.add_path(&path, Write, Scope::Tree).unwrap_err().contains("the worker's own"), "{path}");
        }
        symlink(at("data/db"), at("one")).unwrap();
        assert!(grants.check_path(&at("one"), Read).unwrap_err().contains("the worker's own"));
    }
}
