//! Which hosts and addresses a plugin may connect to.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::str::FromStr;

use super::{Grants, Policy};

/// EC2's metadata service has this address besides its link-local one.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// `host:port`. An operator may write `*` for the port, and `*` or `*.domain` for the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    host: String,
    port: Option<u16>,
}

fn normal(host: &str) -> String {
    let host = host.trim_start_matches('[').trim_end_matches([']', '.']);
    host.parse::<IpAddr>().map_or_else(|_| host.to_ascii_lowercase(), |address| address.to_string())
}

fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match split_port(text) {
            (host, Some("*")) if !host.is_empty() => Ok(Self { host: normal(host), port: None }),
            (host, Some(port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
                Ok(Self { host: normal(host), port: port.parse().ok() })
            }
            _ => Err("Write host:port, or host:* for every port".into()),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{:.260}{close}:{}", self.host, self.port.map_or("*".into(), |port| port.to_string()))
    }
}

impl HostPattern {
    /// One host and one port, from `host` or `host:port`.
    pub(super) fn exact(text: &str, default_port: Option<u16>) -> Result<Self, String> {
        let (host, port) = split_port(text);
        let port = port.map_or(default_port, |port| port.parse().ok());
        if host.is_empty() || host.contains(['*', '/', '@', ' ']) || port.is_none() {
            return Err("expected a host name, and a port from 0 to 65535".into());
        }
        Ok(Self { host: normal(host), port })
    }

    /// The hosts of a URL. Database URLs may name several, split by commas.
    pub(super) fn in_url(url: &str, default_ports: &[(String, u16)]) -> Result<Vec<Self>, String> {
        let (scheme, rest) = url.split_once("://").ok_or("expected a URL, such as https://host:port/path")?;
        let scheme = scheme.to_ascii_lowercase();
        let default_port = match scheme.as_str() {
            "http" => Some(80),
            "https" => Some(443),
            _ => default_ports.iter().find(|(known, _)| *known == scheme).map(|(_, port)| *port),
        };
        let authority = rest.split(['/', '?', '#', '\\']).next().unwrap_or_default();
        let hosts = authority.rsplit('@').next().and_then(|hosts| hosts.split(';').next()).unwrap_or_default();
        hosts.split(',').map(|host| Self::exact(host, default_port)).collect()
    }

    fn covers(&self, other: &Self) -> bool {
        let host = match self.host.strip_prefix('*') {
            Some(domain) if domain.is_empty() || domain.starts_with('.') => other.host.ends_with(domain),
            _ => self.host == other.host,
        };
        host && (self.port.is_none() || self.port == other.port)
    }
}

impl Policy {
    /// The rule for an address that a granted name led to. `is_own` says whether an IP is this machine's.
    fn check_address(&self, address: SocketAddr, is_own: impl Fn(IpAddr) -> bool) -> Result<(), String> {
        let ip = address.ip().to_canonical();
        let link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local() || ip == EC2_METADATA,
        };
        if link_local && !self.allow_link_local {
            return Err(format!("{ip} is link-local, which takes sandbox.allow.link.local=true on the worker"));
        }
        let reaches = |listener: &SocketAddr| {
            let own = listener.ip().to_canonical();
            let any_local = own.is_unspecified() && (ip.is_loopback() || is_own(ip));
            listener.port() == address.port() && (own == ip || ip.is_unspecified() || any_local)
        };
        if self.listeners.iter().any(reaches) {
            return Err(format!("{address} is the worker's own listener, which is never granted"));
        }
        Ok(())
    }
}

impl Grants {
    pub(super) fn add_host(&mut self, host: HostPattern) -> Result<(), String> {
        if self.policy.allowed_hosts.as_ref().is_some_and(|allowed| !allowed.iter().any(|one| one.covers(&host))) {
            return Err(format!("{host} is outside the worker's sandbox.allowed.hosts"));
        }
        self.hosts.push(host);
        Ok(())
    }

    pub(crate) fn check_host(&self, host: &str, port: u16) -> Result<(), String> {
        let wanted = HostPattern { host: normal(host), port: Some(port) };
        if self.hosts.iter().any(|granted| granted.covers(&wanted)) {
            return Ok(());
        }
        Err(format!("the plugin is not granted to connect to {wanted}. If it should be, add it to sandbox.hosts"))
    }

    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<(), String> {
        // Binding sends nothing, and works only for this machine's addresses.
        self.policy.check_address(address, |ip| UdpSocket::bind((ip, 0)).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(listener: &str, address: &str, allow_link_local: bool) -> bool {
        let policy = Policy { listeners: vec![listener.parse().unwrap()], allow_link_local, ..Policy::default() };
        policy.check_address(address.parse().unwrap(), |ip| ip.to_string() == "192.0.2.7").is_ok()
    }

    #[test]
    fn the_workers_listener_is_refused_under_every_spelling() {
        for address in ["127.0.0.1:8083", "[::ffff:127.0.0.1]:8083", "0.0.0.0:8083", "[::]:8083"] {
            assert!(!allowed("127.0.0.1:8083", address, true), "{address}");
        }
        for address in ["127.9.9.9:8083", "[::1]:8083", "192.0.2.7:8083"] {
            assert!(allowed("127.0.0.1:8083", address, false), "{address}");
            assert!(!allowed("0.0.0.0:8083", address, false), "{address}");
        }
        assert!(allowed("0.0.0.0:8083", "127.0.0.1:5432", false));
        assert!(allowed("0.0.0.0:8083", "192.0.2.8:8083", false));
    }

    #[test]
    fn link_local_addresses_need_the_workers_consent() {
        for address in ["169.254.0.9:80", "[::ffff:169.254.0.9]:80", "[fe80::9]:80"] {
            assert!(!allowed("127.0.0.1:8083", address, false), "{address}");
            assert!(allowed("127.0.0.1:8083", address, true), "{address}");
        }
    }

    #[test]
    fn a_url_grants_its_hosts_and_nothing_else_in_it() {
        let ports = [("jdbc:acme".into(), 5432), ("https".into(), 22)];
        let hosts = |url| {
            HostPattern::in_url(url, &ports).map(|hosts| hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        assert_eq!(hosts("https://me:p@ss@API.example.com/x?next=http://other").unwrap(), ["api.example.com:443"]);
        assert_eq!(hosts("jdbc:acme://a,[0::1]:6/db?user=x@y").unwrap(), ["a:5432", "[::1]:6"]);
        for url in ["https://*/", "example.com", "ftp://example.com", "http://example.com:99999"] {
            assert!(hosts(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_pattern_covers_whole_labels() {
        let covers = |a: &str, b: &str| a.parse::<HostPattern>().unwrap().covers(&b.parse().unwrap());
        assert!(covers("*.example.com:*", "db.Example.com.:5432") && covers("*:80", "anything:80"));
        assert!(!covers("*.example.com:*", "badexample.com:1") && !covers("*example.com:*", "badexample.com:1"));
        assert!(!covers("db:5432", "db:5433") && !covers("db:5432", "db:*"));
    }
}
