//! The worker's bounds on what any connector can be granted.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};

use super::host_pattern::HostPattern;
use super::real_path::real_path;
use crate::imports::scratch::ScratchSpace;

/// EC2's metadata service has this address besides its link-local one.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
/// These folders expose the worker's memory, environment and open files.
const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/sys"];

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// `None` allows any host.
    pub allowed_hosts: Option<Vec<HostPattern>>,
    /// `None` allows any path.
    pub allowed_paths: Option<Vec<PathBuf>>,
    pub allow_link_local: bool,
    /// The hosts for which plugins may sign with the machine's AWS identity.
    pub aws_hosts: Vec<HostPattern>,
    /// With none, the `dns` import asks the system's.
    pub dns_servers: Vec<SocketAddr>,
    pub scratch: ScratchSpace,
    pub odbc_drivers: ferrule_odbc::Drivers,
    /// The worker's own listeners, which are never granted.
    pub listeners: Vec<SocketAddr>,
    /// The worker's own files and folders, which are never granted.
    pub protected_paths: Vec<PathBuf>,
}

impl Policy {
    pub(super) fn check_host(&self, host: &HostPattern) -> Result<(), String> {
        if self.allowed_hosts.as_ref().is_some_and(|allowed| !allowed.iter().any(|pattern| pattern.covers(host))) {
            return Err(format!("{host} is outside the worker's sandbox.allowed.hosts"));
        }
        Ok(())
    }

    /// Checks a server that the worker itself would connect to for a connector. It is a URL, or `host:port`.
    pub fn check_server(&self, server: &str) -> Result<(), String> {
        if self.allowed_hosts.is_none() {
            return Ok(());
        }
        HostPattern::of_server(server)?.iter().try_for_each(|host| self.check_host(host))
    }

    /// Checks an address that a granted host name has resolved to.
    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<(), String> {
        // Binding sends nothing, and works only for this machine's addresses.
        self.check_address_with(address, |ip| UdpSocket::bind((ip, 0)).is_ok())
    }

    fn check_address_with(&self, address: SocketAddr, is_this_machine: impl Fn(IpAddr) -> bool) -> Result<(), String> {
        let ip = address.ip().to_canonical();
        let is_link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local() || ip == EC2_METADATA,
        };
        if is_link_local && !self.allow_link_local {
            return Err(format!("{ip} is link-local, which takes sandbox.allow.link.local=true on the worker"));
        }
        let reaches = |listener: &SocketAddr| {
            let listener_ip = listener.ip().to_canonical();
            let through_wildcard = listener_ip.is_unspecified() && (ip.is_loopback() || is_this_machine(ip));
            listener.port() == address.port() && (listener_ip == ip || ip.is_unspecified() || through_wildcard)
        };
        if self.listeners.iter().any(reaches) {
            return Err(format!("{address} is the worker's own listener, which is never granted"));
        }
        Ok(())
    }

    /// Says whether the path leads into `sandbox.allowed.paths`, if that is set. This call blocks.
    pub fn allows_path(&self, path: &Path) -> bool {
        let Some(allowed) = &self.allowed_paths else { return true };
        let Ok(real) = real_path(path) else { return false };
        allowed.iter().flat_map(|root| real_path(root)).any(|root| real.starts_with(root))
    }

    pub(super) fn check_file(&self, real: &Path) -> Result<(), String> {
        self.check_path(real, |protected| real.starts_with(protected))
    }

    /// A folder that contains one of the worker's own paths is refused too.
    pub(super) fn check_tree(&self, real: &Path) -> Result<(), String> {
        self.check_path(real, |protected| real.starts_with(protected) || protected.starts_with(real))
    }

    fn check_path(&self, real: &Path, exposes: impl Fn(&Path) -> bool) -> Result<(), String> {
        let workers_own = self.protected_paths.iter().flat_map(|path| real_path(path));
        if let Some(protected) = workers_own.chain(KERNEL_FOLDERS.map(PathBuf::from)).find(|path| exposes(path)) {
            let real = real.display();
            let protected = protected.display();
            return Err(format!(
                "{real} cannot be granted, because {protected} is the worker's own. Use another place"
            ));
        }
        if !self.allows_path(real) {
            return Err(format!("{} is outside the worker's sandbox.allowed.paths", real.display()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listening_on(listener: &str) -> Policy {
        Policy { listeners: vec![listener.parse().unwrap()], ..Policy::default() }
    }

    fn allows(policy: &Policy, address: &str) -> bool {
        policy.check_address_with(address.parse().unwrap(), |ip| ip.to_string() == "192.0.2.7").is_ok()
    }

    #[test]
    fn the_workers_listener_is_refused_under_every_spelling() {
        let loopback = listening_on("127.0.0.1:8083");
        let wildcard = listening_on("0.0.0.0:8083");
        for address in ["127.0.0.1:8083", "[::ffff:127.0.0.1]:8083", "0.0.0.0:8083", "[::]:8083"] {
            assert!(!allows(&loopback, address), "{address}");
        }
        for address in ["127.9.9.9:8083", "[::1]:8083", "192.0.2.7:8083"] {
            assert!(allows(&loopback, address), "{address}");
            assert!(!allows(&wildcard, address), "{address}");
        }
        assert!(allows(&wildcard, "127.0.0.1:5432"));
        assert!(allows(&wildcard, "192.0.2.8:8083"));
    }

    #[test]
    fn link_local_addresses_need_the_workers_consent() {
        for address in ["169.254.0.9:80", "[::ffff:169.254.0.9]:80", "[fe80::9]:80"] {
            assert!(!allows(&Policy::default(), address), "{address}");
            assert!(allows(&Policy { allow_link_local: true, ..Policy::default() }, address), "{address}");
        }
    }
}
