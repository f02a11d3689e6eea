//! Finds a server that fits the read preference, starting from the seeds, and logs in.

use std::rc::Rc;

use ferrule_lib_bson::{Bson, Document, Item, Raw};
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::{IoErrorKind, dns, tcp};

use super::connection::{Connection, Reply};
use super::endpoint::{Endpoint, Host, parse_host};
use super::error::{MongoError, MongoResult};
use super::scram;

/// A replica set has at most 50 members.
const MAX_HOSTS: usize = 200;
/// This is MongoDB 4.2, the first that resumes a change stream after its collection was dropped.
const MIN_WIRE_VERSION: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Unfit,
    Fallback,
    Preferred,
}

fn is_mongos(hello: Raw<'_>) -> bool {
    hello.text("msg") == Some("isdbgrid")
}

fn members(hello: Raw<'_>) -> impl Iterator<Item = Host> {
    let listed = ["hosts", "passives"].into_iter().flat_map(move |list| hello.nested(list).values());
    hello.get("primary").into_iter().chain(listed).filter_map(Item::text).filter_map(parse_host)
}

impl Endpoint {
    pub fn connect(&self) -> MongoResult<Connection> {
        let endpoint = Rc::new(self.resolved()?);
        let source = endpoint.auth_source.as_deref().or(endpoint.database.as_deref()).unwrap_or("admin");
        let mut greeting = Document::of("isMaster", 1).with("client", client_description());
        greeting.extend(
            endpoint.user.iter().map(|user| ("saslSupportedMechs".into(), format!("{source}.{user}").as_str().into())),
        );
        let (mut connection, hello) = select(&endpoint, &greeting)?;
        let hello = hello.body();
        if hello.integer("maxWireVersion") < Some(MIN_WIRE_VERSION) {
            return Err(Error::fatal("the server is older than MongoDB 4.2. Upgrade it").into());
        }
        if let Some(user) = &endpoint.user {
            scram::log_in(&mut connection, source, user, hello)?;
        }
        connection.read_preference = endpoint.read_preference(hello);
        Ok(connection)
    }

    /// Puts what DNS says in place of an SRV name.
    fn resolved(&self) -> Result<Self> {
        let mut resolved = self.clone();
        let Some(service) = resolved.srv_service.take() else { return Ok(resolved) };
        let name = &self.seeds[0].0;
        let services = dns::services(&format!("_{service}._tcp.{name}"), self.connect_timeout)?;
        resolved.seeds = services.into_iter().map(|(host, port)| (host.to_ascii_lowercase(), port)).collect();
        // DNS is not authenticated, so it must not lead to a host whose certificate belongs to someone else.
        let domain =
            name.split_once('.').map(|(_, parent)| parent).filter(|parent| parent.contains('.')).unwrap_or(name);
        if let Some((host, _)) = resolved.seeds.iter().find(|(host, _)| !host.ends_with(&format!(".{domain}"))) {
            return Err(Error::fatal(format!("an SRV record of {name} names {host}, which is outside {domain}")));
        }
        if resolved.seeds.is_empty() {
            return Err(Error::retriable(format!("{name} has no SRV records. Check the name, or write mongodb://")));
        }
        for option in dns::texts(name, self.connect_timeout)?.iter().flat_map(|text| text.split('&')) {
            match option.split_once('=') {
                Some(("authSource", source)) => drop(resolved.auth_source.get_or_insert(source.into())),
                Some(("replicaSet", set)) => drop(resolved.replica_set.get_or_insert(set.into())),
                _ => {
                    return Err(Error::fatal(format!(
                        "the TXT record of {name} may only set authSource and replicaSet"
                    )));
                }
            }
        }
        Ok(resolved)
    }

    fn fit(&self, hello: Raw<'_>) -> Fit {
        let is_primary = hello.is_true("ismaster");
        let has_tag = |(name, value): (&String, &Bson)| hello.nested("tags").get(name) == value.item();
        let has_tags = self.read_tags.is_empty() || self.read_tags.iter().any(|tags| tags.iter().all(has_tag));
        let is_secondary = hello.is_true("secondary") && has_tags;
        match self.read_mode {
            _ if self.is_direct || is_mongos(hello) => Fit::Preferred,
            "primary" | "primaryPreferred" if is_primary => Fit::Preferred,
            "secondary" | "secondaryPreferred" | "nearest" if is_secondary => Fit::Preferred,
            "nearest" if is_primary && has_tags => Fit::Preferred,
            "primaryPreferred" if is_secondary => Fit::Fallback,
            "secondaryPreferred" if is_primary => Fit::Fallback,
            _ => Fit::Unfit,
        }
    }

    /// A `mongos` chooses the members itself, and a member only needs leave to answer as a secondary.
    fn read_preference(&self, hello: Raw<'_>) -> Option<Document> {
        match (is_mongos(hello), self.read_mode) {
            (_, "primary") if is_mongos(hello) || !self.is_direct => None,
            (true, mode) => Some(Document::of("mode", mode).with("tags", Bson::from_iter(self.read_tags.clone()))),
            (false, _) => Some(Document::of("mode", "primaryPreferred")),
        }
    }
}

fn client_description() -> Document {
    let driver = Document::of("name", "Ferrule").with("version", env!("CARGO_PKG_VERSION"));
    Document::of("driver", driver).with("os", Document::of("type", "Linux"))
}

fn select(endpoint: &Rc<Endpoint>, greeting: &Document) -> MongoResult<(Connection, Reply)> {
    let mut hosts = endpoint.seeds.clone();
    let mut fallback = None;
    let mut failures = Vec::new();
    for index in 0..MAX_HOSTS {
        let Some(host) = hosts.get(index) else { break };
        let greeted = Connection::open(endpoint, host)
            .and_then(|mut connection| Ok((connection.run("admin", greeting.clone())?, connection)));
        let (hello, connection) = match greeted {
            Ok(greeted) => greeted,
            Err(failure) => {
                failures.push(failure);
                continue;
            }
        };
        let body = hello.body();
        if let Some(wanted) =
            endpoint.replica_set.as_deref().filter(|wanted| !is_mongos(body) && body.text("setName") != Some(wanted))
        {
            let message = format!("{}:{} is not a member of the replica set {wanted}", host.0, host.1);
            // A member that is starting, or is not yet initiated, has no name.
            failures.push(
                if body.is_true("isreplicaset") { Error::retriable(message) } else { Error::fatal(message) }.into(),
            );
            continue;
        }
        for member in members(body) {
            if !hosts.contains(&member) {
                hosts.push(member);
            }
        }
        match endpoint.fit(body) {
            Fit::Preferred => return Ok((connection, hello)),
            Fit::Fallback => fallback = Some((connection, hello)),
            Fit::Unfit => failures.insert(
                0,
                Error::retriable(format!("no member fits the read preference {}", endpoint.read_mode)).into(),
            ),
        }
    }
    fallback.ok_or_else(|| summary(&failures))
}

/// A retry can help if it can for any of the hosts.
fn summary(failures: &[MongoError]) -> MongoError {
    let mut messages = Vec::from_iter(failures.iter().map(|failure| failure.error.message.as_str()));
    messages.dedup();
    let kind = if failures.iter().any(MongoError::is_retriable) { ErrorKind::Retriable } else { ErrorKind::BadConfig };
    Error { kind, message: messages.join("; ") }.into()
}

impl Connection {
    /// This becomes false after an election. It asks on another connection, since this one may have a command under way.
    pub fn is_still_fit(&self) -> MongoResult<bool> {
        let hello = Self::open(&self.endpoint, &self.host)?.hello()?;
        Ok(self.endpoint.fit(hello.body()) > Fit::Unfit)
    }

    /// Warns under `key` if an election could make a member the primary that the plugin may not reach.
    pub fn ungranted_members(&mut self, key: &str) -> Option<Problem> {
        let hello = self.hello().ok().filter(|_| !self.endpoint.is_direct)?;
        let is_denied = |(host, port): &Host| {
            tcp::Connection::connect(host, *port, Duration::ZERO).is_err_and(|error| error.kind == IoErrorKind::Denied)
        };
        let mut denied =
            Vec::from_iter(members(hello.body()).filter(is_denied).map(|(host, port)| format!("{host}:{port}")));
        denied.sort();
        denied.dedup();
        let message =
            format!("The connector cannot follow an election to {}. Add them to sandbox.hosts", denied.join(","));
        (!denied.is_empty()).then(|| Problem::new(key, message))
    }
}
