//! One broker, which is a controller too.

use std::path::Path;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, Producer as _};

use super::Kafka;
use super::zookeeper::ZooKeeper;
use crate::{
    Pki, Process, QUICK_JVM, Signal, free_port, java, output_of, pairs, scratch, wait_until, write_properties,
};

pub struct Broker {
    pub id: i32,
    pub address: String,
    pub(super) controller_port: u16,
    process: Option<Process>,
    jvm_flags: &'static [&'static str],
    dir: tempfile::TempDir,
}

/// A further listener, by its protocol, the port that it binds and the address that it advertises.
pub(super) struct Listener {
    pub protocol: &'static str,
    pub port: u16,
    pub advertised: String,
    pub name: String,
}

fn security_settings() -> Vec<(String, String)> {
    let plain = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required user_{}=\"{}\";",
        Kafka::USER,
        Kafka::PASSWORD
    );
    let scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let mut settings = pairs(&[
        ("ssl.keystore.type", "PEM"),
        ("ssl.keystore.location", &Pki::shared().path("server.pem")),
        ("ssl.truststore.type", "PEM"),
        ("ssl.truststore.location", &Pki::shared().path("ca.pem")),
        ("listener.name.ssl.ssl.client.auth", "required"),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("allow.everyone.if.no.acl.found", "true"),
        ("super.users", "User:ANONYMOUS"),
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
    ]);
    for listener in ["sasl_ssl", "sasl_plaintext"] {
        let modules = [("plain", plain.as_str()), ("scram-sha-256", scram), ("scram-sha-512", scram)];
        settings.extend(
            modules.map(|(mechanism, line)| {
                (format!("listener.name.{listener}.{mechanism}.sasl.jaas.config"), line.into())
            }),
        );
    }
    settings
}

impl Broker {
    pub(super) fn new(id: i32, jvm_flags: &'static [&'static str]) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        Self { id, address, controller_port: free_port(), process: None, jvm_flags, dir: scratch() }
    }

    /// Writes its settings and prepares its folder. `all` are the brokers of its cluster.
    pub(super) fn format(
        &self,
        all: &[Self],
        listeners: &[Listener],
        more: &[(&str, &str)],
        zookeeper: Option<&ZooKeeper>,
    ) {
        let voters = Vec::from_iter(all.iter().map(|one| format!("{}@127.0.0.1:{}", one.id, one.controller_port)));
        let listed = |item: fn(&Listener) -> String| {
            listeners.iter().map(|listener| format!(",{}{}", listener.name, item(listener))).collect::<String>()
        };
        let bound = listed(|listener| format!("://127.0.0.1:{}", listener.port));
        let advertised = listed(|listener| format!("://{}", listener.advertised));
        let protocols = listed(|listener| format!(":{}", listener.protocol));
        let count = all.len().to_string();
        let min_in_sync = (all.len() / 2 + 1).to_string();
        let mut settings = pairs(&[
            ("advertised.listeners", &format!("PLAINTEXT://{}{advertised}", self.address)),
            ("listener.security.protocol.map", &format!("CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT{protocols}")),
            ("log.dirs", self.dir.path().join("data").to_str().unwrap()),
            ("default.replication.factor", &count),
            ("min.insync.replicas", &min_in_sync),
            ("offsets.topic.replication.factor", &count),
            ("offsets.topic.num.partitions", &count),
            ("transaction.state.log.replication.factor", &count),
            ("transaction.state.log.num.partitions", &count),
            ("transaction.state.log.min.isr", &min_in_sync),
            ("group.initial.rebalance.delay.ms", "0"),
            ("log.cleaner.backoff.ms", "500"),
            ("group.min.session.timeout.ms", "1000"),
            ("group.consumer.min.heartbeat.interval.ms", "200"),
            ("group.consumer.heartbeat.interval.ms", "200"),
            ("log.segment.delete.delay.ms", "0"),
            // Some tests send records with old timestamps.
            ("log.retention.ms", "-1"),
        ]);
        let id = self.id.to_string();
        let bound = format!("PLAINTEXT://{}{bound}", self.address);
        settings.extend(match zookeeper {
            Some(zookeeper) => {
                pairs(&[("broker.id", &id), ("zookeeper.connect", &zookeeper.address), ("listeners", &bound)])
            }
            None => pairs(&[
                ("process.roles", "broker,controller"),
                ("node.id", &id),
                ("controller.quorum.voters", &voters.join(",")),
                ("controller.listener.names", "CONTROLLER"),
                ("listeners", &format!("{bound},CONTROLLER://127.0.0.1:{}", self.controller_port)),
            ]),
        });
        let is_secured = listeners.iter().any(|listener| listener.protocol != "PLAINTEXT");
        if is_secured {
            settings.extend(security_settings());
        }
        settings.extend(pairs(more));
        write_properties(&self.dir.path().join("broker.properties"), &settings);
        if zookeeper.is_some() {
            return;
        }

        let mut format = java(Path::new("java"), QUICK_JVM, "kafka.tools.StorageTool");
        let cluster_id = format!("ferrule-test-{:08}A", all[0].controller_port);
        format.current_dir(&self.dir).args(["format", "-t", &cluster_id, "-c", "broker.properties"]);
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"].iter().filter(|_| is_secured) {
            format.args(["--add-scram", &format!("{mechanism}=[name={},password={}]", Kafka::USER, Kafka::PASSWORD)]);
        }
        output_of(&mut format);
    }

    pub(super) fn spawn(&mut self) {
        let mut broker = java(Path::new("java"), self.jvm_flags, "kafka.Kafka");
        broker.current_dir(&self.dir).arg("broker.properties");
        self.process = Some(Process::spawn(broker, &self.dir.path().join("broker.log")));
    }

    /// Gives the brokers that this one knows to be alive, and whether every partition has one of them as its leader.
    pub(super) fn view(&self) -> Option<(Vec<i32>, bool)> {
        std::net::TcpStream::connect(&self.address).ok()?;
        let client: BaseProducer = ClientConfig::new().set("bootstrap.servers", &self.address).create().unwrap();
        let metadata = client.client().fetch_metadata(None, Duration::from_secs(2)).ok()?;
        let alive = Vec::from_iter(metadata.brokers().iter().map(|broker| broker.id()));
        let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let all_are_led = partitions.all(|partition| alive.contains(&partition.leader()));
        Some((alive, all_are_led))
    }

    pub(super) fn await_start(&mut self) {
        wait_until("the broker", || {
            self.process.as_mut().expect("the broker runs").assert_alive();
            self.view().is_some_and(|(alive, _)| alive.contains(&self.id))
        });
    }

    pub fn start_again(&mut self) {
        self.spawn();
        self.await_start();
    }

    /// Ends it as `kill -9` does.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.process.take().expect("the broker runs").wait();
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("the broker runs").signal(signal);
    }
}
