//! Hosts and ports as operators write them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// A `host:port`, in which the port may be `*`, and the host `*` or `*.domain`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    host: String,
    /// `None` matches every port.
    port: Option<u16>,
}

impl HostPattern {
    /// Normalizes the host, so that two spellings of one name or address are equal.
    pub(super) fn new(host: &str, port: Option<u16>) -> Self {
        let host = host.trim_start_matches('[').trim_end_matches([']', '.']);
        let host = host.parse::<IpAddr>().map_or_else(|_| host.to_ascii_lowercase(), |address| address.to_string());
        Self { host, port }
    }

    /// Parses `host` or `host:port`, with no wildcards.
    pub(super) fn exact(text: &str, default_port: Option<u16>) -> Result<Self, String> {
        let (host, port) = split_port(text);
        let port = port.map_or(default_port, |port| port.parse().ok());
        if host.is_empty() || host.contains(['*', '/', '@', ' ']) || port.is_none() {
            return Err("expected a host name, and a port from 0 to 65535".into());
        }
        Ok(Self::new(host, port))
    }

    /// Returns the hosts of a URL. A database's URL may name several, separated by commas.
    pub(super) fn in_url(url: &str, default_ports: &[(String, u16)]) -> Result<Vec<Self>, String> {
        let (scheme, rest) = url.split_once("://").ok_or("expected a URL, such as https://host:port/path")?;
        let scheme = scheme.to_ascii_lowercase();
        let default_port = match scheme.as_str() {
            "http" => Some(80),
            "https" => Some(443),
            _ => default_ports.iter().find(|(known, _)| *known == scheme).map(|(_, port)| *port),
        };
        let authority = rest.split(['/', '?', '#', '\\']).next().unwrap_or_default();
        let after_login = authority.rsplit('@').next().unwrap_or_default();
        let hosts = after_login.split(';').next().unwrap_or_default();
        hosts.split(',').map(|host| Self::exact(host, default_port)).collect()
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.covers_host(other) && (self.port.is_none() || self.port == other.port)
    }

    pub(super) fn covers_host(&self, other: &Self) -> bool {
        match self.host.strip_prefix('*') {
            Some(domain) if domain.is_empty() || domain.starts_with('.') => other.host.ends_with(domain),
            _ => self.host == other.host,
        }
    }

    /// Gives the hosts and ports of a server that is written as a URL, or as `host:port`.
    pub(crate) fn of_server(server: &str) -> Result<Vec<Self>, String> {
        match server.contains("://") {
            true => Self::in_url(server, &[]),
            false => Ok(vec![Self::exact(server, None)?]),
        }
    }

    pub(crate) fn host_and_port(&self) -> (&str, u16) {
        (&self.host, self.port.unwrap_or_default())
    }
}

/// An IPv6 address has a port only if it is in brackets.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const USAGE: &str = "Write host:port, or host:* for every port";
        match split_port(text) {
            ("", _) | (_, None) => Err(USAGE.into()),
            (host, Some("*")) => Ok(Self::new(host, None)),
            (host, Some(port)) => Ok(Self::new(host, Some(port.parse().map_err(|_| USAGE)?))),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = &self.host;
        let port = self.port.map_or("*".into(), |port| port.to_string());
        if host.contains(':') { write!(f, "[{host:.260}]:{port}") } else { write!(f, "{host:.260}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
