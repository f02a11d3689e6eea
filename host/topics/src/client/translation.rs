//! Java client settings, and what they mean for librdkafka.

use ferrule_model::config::{Problem, split_list, trim};

use super::security::is_security_key;
use super::settings::{Client, MAX_RECORD_BYTES, NativeSettings, Role};
use crate::error::{Result, TopicsError};

#[derive(Debug, Default)]
pub struct Review {
    /// Settings that cannot be honoured.
    pub problems: Vec<Problem>,
    /// Tuning settings and unknown ones, which have no effect.
    pub ignored: Vec<String>,
}

/// A broker that freezes or is cut off closes no connection. Kafka has new leaders after about ten seconds, where
/// librdkafka's own limits would wait for one to five minutes.
const CONNECTION_DEFAULTS: &[(&str, &str)] = &[
    ("socket.timeout.ms", "10000"),
    ("socket.connection.setup.timeout.ms", "10000"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// Connect's and the Java client's defaults, where librdkafka's differ.
fn defaults(role: Role) -> &'static [(&'static str, &'static str)] {
    match role {
        Role::Producer => &[
            ("partitioner", "murmur2_random"),
            // This keeps the order through retries, with several requests in flight.
            ("enable.idempotence", "true"),
            ("message.timeout.ms", "0"),
            // Records come in batches already, so Java's 5 ms would only delay them.
            ("linger.ms", "0"),
            ("message.max.bytes", "1048576"),
            // Queued records wait this long for a deleted topic. A much larger value overflows in librdkafka.
            ("topic.metadata.propagation.max.ms", "1800000"),
            ("connections.max.idle.ms", "540000"),
            // The worker's budget bounds the queue.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
        ],
        Role::Consumer => &[
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            // Connect reads aborted records too, although their producer takes them as never written.
            ("isolation.level", "read_committed"),
            // A request to join a group has no short time limit, so only this notices that its coordinator is gone.
            ("coordinator.query.interval.ms", "10000"),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "range"),
            ("check.crcs", "true"),
            ("fetch.queue.backoff.ms", "5"),
            ("connections.max.idle.ms", "540000"),
        ],
        Role::Admin => &[("allow.auto.create.topics", "false")],
    }
}

enum Meaning {
    /// The setting has this name and value in librdkafka.
    Native(&'static str, String),
    /// librdkafka has the same setting.
    Same,
    /// The worker reads the setting itself, or already does what it asks.
    Handled,
    Ignored,
    Refused(&'static str),
}

/// These only report to Confluent Control Center, and change no record.
fn is_monitoring_interceptor(class: &str) -> bool {
    class.starts_with("io.confluent.monitoring.clients.interceptor.")
}

fn meaning(role: Role, key: &str, value: &str) -> Meaning {
    use Meaning::{Handled, Ignored, Native, Refused, Same};
    let is = |expected: &str| value.eq_ignore_ascii_case(expected);
    let number = |native: &'static str| match value.parse::<i64>() {
        Ok(number) => Native(native, number.clamp(0, i32::MAX.into()).to_string()),
        Err(_) => Refused("Not a number"),
    };
    let positive =
        || if value.parse::<usize>().is_ok_and(|n| n > 0) { Handled } else { Refused("Not a positive number") };
    match (role, key) {
        (_, "bootstrap.servers") => Native("bootstrap.servers", split_list(value).collect::<Vec<_>>().join(",")),
        (_, "client.id" | "client.rack" | "client.dns.lookup" | "metadata.recovery.strategy") => Same,
        (_, "reconnect.backoff.ms") => number("reconnect.backoff.ms"),
        (_, "reconnect.backoff.max.ms") => number("reconnect.backoff.max.ms"),
        (_, "retry.backoff.ms") => number("retry.backoff.ms"),
        (_, "retry.backoff.max.ms") => number("retry.backoff.max.ms"),
        (_, "connections.max.idle.ms") => number("connections.max.idle.ms"),
        (_, "metadata.max.age.ms") => number("topic.metadata.refresh.interval.ms"),
        (_, "send.buffer.bytes") => number("socket.send.buffer.bytes"),
        (_, "receive.buffer.bytes") => number("socket.receive.buffer.bytes"),
        (Role::Producer, "request.timeout.ms") => number("request.timeout.ms"),
        (_, "request.timeout.ms") => number("socket.timeout.ms"),
        (_, "socket.connection.setup.timeout.ms") => number("socket.connection.setup.timeout.ms"),
        _ if is_security_key(key) => Handled,
        (_, "interceptor.classes" | "partitioner.class") if value.is_empty() => Handled,
        (_, "interceptor.classes") if split_list(value).all(is_monitoring_interceptor) => Ignored,
        (_, "interceptor.classes" | "partitioner.class") => {
            Refused("Ferrule cannot run Java classes. Remove the setting")
        }
        (_, "key.serializer" | "value.serializer" | "key.deserializer" | "value.deserializer") => {
            if value.contains(".ByteArray") { Handled } else { Refused("Use a converter instead") }
        }

        (Role::Producer, "acks" | "compression.type" | "enable.idempotence") => Same,
        (Role::Producer, "linger.ms") => number("linger.ms"),
        (Role::Producer, "retries") => number("retries"),
        (Role::Producer, "batch.size") if is("0") => Native("batch.num.messages", "1".into()),
        (Role::Producer, "batch.size") => number("batch.size"),
        (Role::Producer, "delivery.timeout.ms") => number("message.timeout.ms"),
        (Role::Producer, "max.in.flight.requests.per.connection") => number("max.in.flight"),
        (Role::Producer, "max.request.size") => match value.parse::<usize>() {
            Ok(bytes) => Native("message.max.bytes", bytes.clamp(1000, MAX_RECORD_BYTES).to_string()),
            Err(_) => Refused("Not a number"),
        },
        (Role::Producer, "buffer.memory" | "transaction.timeout.ms") | (Role::Consumer, "max.poll.records") => {
            positive()
        }
        (Role::Producer, "partitioner.ignore.keys") if is("true") => Native("partitioner", "random".into()),
        (Role::Producer, "partitioner.ignore.keys") => Handled,
        (Role::Producer, "compression.gzip.level" | "compression.lz4.level" | "compression.zstd.level") => Handled,
        (Role::Producer, "transactional.id") => Refused("The worker decides on transactions. Remove the setting"),

        (Role::Consumer, "group.id") => Handled,
        (Role::Consumer, "group.instance.id" | "group.remote.assignor" | "isolation.level" | "check.crcs") => Same,
        (Role::Consumer, "allow.auto.create.topics") if is("true") || is("false") => Handled,
        (Role::Consumer, "allow.auto.create.topics") => Refused("Use true or false"),
        (Role::Consumer, "group.protocol") => Native("group.protocol", value.to_ascii_lowercase()),
        (Role::Consumer, "session.timeout.ms") => number("session.timeout.ms"),
        (Role::Consumer, "heartbeat.interval.ms") => number("heartbeat.interval.ms"),
        (Role::Consumer, "max.poll.interval.ms") => match value.parse::<u32>() {
            Ok(ms) => Native("max.poll.interval.ms", ms.min(86_400_000).to_string()),
            Err(_) => Refused("Not a number"),
        },
        (Role::Consumer, "fetch.min.bytes") => number("fetch.min.bytes"),
        (Role::Consumer, "fetch.max.wait.ms") => number("fetch.wait.max.ms"),
        (Role::Consumer, "max.partition.fetch.bytes") => number("max.partition.fetch.bytes"),
        (Role::Consumer, "auto.offset.reset") if is("earliest") || is("latest") => Same,
        (Role::Consumer, "auto.offset.reset") if is("none") => Native("auto.offset.reset", "error".into()),
        (Role::Consumer, "auto.offset.reset") => Refused("Use earliest, latest or none"),
        (Role::Consumer, "enable.auto.commit") if is("false") => Handled,
        (Role::Consumer, "enable.auto.commit") => Refused("It would commit records that the sink has not written"),
        (Role::Consumer, "exclude.internal.topics") if is("true") => Handled,
        (Role::Consumer, "exclude.internal.topics") => Refused("Name an internal topic in 'topics' to read it"),
        (Role::Consumer, "partition.assignment.strategy") => {
            let assignor = match split_list(value).next().and_then(|class| class.rsplit('.').next()) {
                Some("RangeAssignor") => "range",
                Some("RoundRobinAssignor") => "roundrobin",
                Some("CooperativeStickyAssignor") => "cooperative-sticky",
                _ => return Ignored,
            };
            Native("partition.assignment.strategy", assignor.into())
        }
        _ => Ignored,
    }
}

impl Client {
    /// Says what cannot be honoured, without connecting.
    pub fn review(&self) -> Review {
        self.translate().1
    }

    pub(crate) fn native(&self) -> Result<NativeSettings> {
        let (native, review) = self.translate();
        match review.problems.into_iter().next() {
            Some(problem) => Err(TopicsError::Invalid(problem.message)),
            None => Ok(native),
        }
    }

    fn translate(&self) -> (NativeSettings, Review) {
        let defaults = CONNECTION_DEFAULTS.iter().chain(defaults(self.role));
        let mut native: NativeSettings = defaults.map(|&(key, value)| (key.into(), value.into())).collect();
        let mut review = Review::default();
        for (key, value) in &self.settings {
            let value = trim(value);
            let (native_key, native_value) = match meaning(self.role, key, value) {
                Meaning::Native(key, value) => (key, value),
                Meaning::Same => (key.as_str(), value.into()),
                Meaning::Handled => continue,
                Meaning::Ignored => {
                    review.ignored.push(key.clone());
                    continue;
                }
                Meaning::Refused(reason) => {
                    review.problems.push(Problem::invalid(key, value, reason));
                    continue;
                }
            };
            match rdkafka::ClientConfig::new().set(native_key, &native_value).create_native_config() {
                Ok(_) => {
                    native.insert(native_key.into(), native_value);
                }
                Err(rdkafka::error::KafkaError::ClientConfig(_, reason, ..)) => {
                    review.problems.push(Problem::invalid(key, value, reason.trim()));
                }
                Err(error) => review.problems.push(Problem::invalid(key, value, error)),
            }
        }
        match self.security() {
            Ok(security) => native.extend(security),
            Err(problem) => review.problems.push(problem),
        }
        self.reconcile(&mut native);
        (native, review)
    }

    /// Adjusts the settings that depend on each other.
    fn reconcile(&self, native: &mut NativeSettings) {
        let is = |native: &NativeSettings, key: &str, value: &str| {
            native.get(key).is_some_and(|v| v.eq_ignore_ascii_case(value))
        };
        if is(native, "acks", "0") || is(native, "acks", "1") || is(native, "retries", "0") {
            native.insert("enable.idempotence".into(), "false".into());
        }
        if is(native, "enable.idempotence", "false") {
            native.entry("max.in.flight".into()).or_insert("1".into());
        } else if let Some(in_flight) = native.get_mut("max.in.flight") {
            *in_flight = in_flight.parse().unwrap_or(5).min(5).to_string();
        }
        // A producer's `request.timeout.ms` is only what librdkafka tells the broker.
        if let Some(timeout) = native.get("request.timeout.ms").and_then(|ms| ms.parse::<u32>().ok()) {
            native.insert("socket.timeout.ms".into(), timeout.clamp(10, 300_000).to_string());
        }
        // librdkafka refuses a first back-off that is longer than the last.
        let millis = |native: &NativeSettings, key: &str| native.get(key).and_then(|ms| ms.parse::<u32>().ok());
        if let Some(longest) = millis(native, "reconnect.backoff.ms").max(millis(native, "reconnect.backoff.max.ms")) {
            native.insert("reconnect.backoff.max.ms".into(), longest.to_string());
        }
        if let Some(level) = self.get("compression.type").and_then(|c| self.get(&format!("compression.{c}.level"))) {
            native.insert("compression.level".into(), level.parse().unwrap_or(-1).clamp(-1, 12).to_string());
        }
        if is(native, "group.protocol", "consumer") {
            for classic in ["partition.assignment.strategy", "session.timeout.ms", "heartbeat.interval.ms"] {
                native.remove(classic);
            }
        } else if let Some(interval) = native.get("max.poll.interval.ms").and_then(|ms| ms.parse::<u32>().ok()) {
            // librdkafka refuses a session that outlasts the poll interval; Java does not.
            let session = native.entry("session.timeout.ms".into()).or_insert("45000".into());
            *session = session.parse().unwrap_or(interval).min(interval).to_string();
        }
    }
}
