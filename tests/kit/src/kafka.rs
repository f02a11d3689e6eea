//! One real Apache Kafka broker.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::{
    PATIENCE, Pki, Process, QUICK_JVM, Relay, Signal, free_port, java, output_of, pairs, scratch, wait_until,
    write_properties,
};

pub struct Kafka {
    pub address: String,
    /// The ports for `SSL` with a client's certificate, `SASL_SSL` and `SASL_PLAINTEXT`, if it has them.
    pub secured: Option<[u16; 3]>,
    /// Ways to the broker that can be cut. A client that starts at one stays on it.
    pub relays: Vec<Relay>,
    process: Option<Process>,
    jvm_flags: &'static [&'static str],
    dir: tempfile::TempDir,
}

fn security_settings() -> Vec<(String, String)> {
    let plain = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required user_{}=\"{}\";",
        Kafka::USER,
        Kafka::PASSWORD
    );
    let scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let mut settings = pairs(&[
        (
            "listener.security.protocol.map",
            "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
        ),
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

impl Kafka {
    pub const USER: &str = "connect";
    pub const PASSWORD: &str = "broker-secret";

    /// The broker for all tests that do not disturb it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> =
            LazyLock::new(|| Kafka::new(QUICK_JVM, Some([(); 3].map(|()| free_port())), 0));
        &SHARED
    }

    pub fn start(jvm_flags: &'static [&'static str]) -> Self {
        Self::new(jvm_flags, None, 0)
    }

    pub fn behind_relays(count: usize) -> Self {
        Self::new(QUICK_JVM, None, count)
    }

    fn new(jvm_flags: &'static [&'static str], secured: Option<[u16; 3]>, relays: usize) -> Self {
        let (dir, address, controller) = (scratch(), format!("127.0.0.1:{}", free_port()), free_port());
        let mut settings = pairs(&[
            ("process.roles", "broker,controller"),
            ("node.id", "1"),
            ("controller.quorum.voters", &format!("1@127.0.0.1:{controller}")),
            ("listeners", &format!("PLAINTEXT://{address},CONTROLLER://127.0.0.1:{controller}")),
            ("controller.listener.names", "CONTROLLER"),
            ("log.dirs", dir.path().join("data").to_str().unwrap()),
            ("offsets.topic.replication.factor", "1"),
            ("offsets.topic.num.partitions", "1"),
            ("transaction.state.log.replication.factor", "1"),
            ("transaction.state.log.num.partitions", "1"),
            ("transaction.state.log.min.isr", "1"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("log.cleaner.backoff.ms", "500"),
            ("group.min.session.timeout.ms", "1000"),
            ("group.consumer.min.heartbeat.interval.ms", "200"),
            ("group.consumer.heartbeat.interval.ms", "200"),
            ("log.segment.delete.delay.ms", "0"),
            // Some tests send records with old timestamps.
            ("log.retention.ms", "-1"),
        ]);
        if let Some([tls, sasl_tls, sasl]) = secured {
            let listeners = format!(
                "PLAINTEXT://{address},CONTROLLER://127.0.0.1:{controller},SSL://localhost:{tls},SASL_SSL://localhost:{sasl_tls},SASL_PLAINTEXT://localhost:{sasl}"
            );
            settings.push(("listeners".into(), listeners));
            settings.extend(security_settings());
        }
        let relayed = Vec::from_iter((0..relays).map(|_| free_port()).map(|port| (port, Relay::to(port))));
        if relays > 0 {
            let listed = |item: &dyn Fn(&(u16, Relay)) -> String| {
                relayed.iter().map(|one| format!(",R{}{}", one.0, item(one))).collect::<String>()
            };
            let bound = listed(&|(port, _)| format!("://127.0.0.1:{port}"));
            let advertised = listed(&|(_, relay)| format!("://127.0.0.1:{}", relay.port));
            settings.extend(pairs(&[
                ("listeners", &format!("PLAINTEXT://{address},CONTROLLER://127.0.0.1:{controller}{bound}")),
                ("advertised.listeners", &format!("PLAINTEXT://{address}{advertised}")),
                (
                    "listener.security.protocol.map",
                    &format!("CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT{}", listed(&|_| ":PLAINTEXT".into())),
                ),
            ]));
        }
        write_properties(&dir.path().join("broker.properties"), &settings);
        let mut format = java(Path::new("java"), QUICK_JVM, "kafka.tools.StorageTool");
        let id = format!("ferrule-test-{controller:08}A");
        format.current_dir(&dir).args(["format", "-t", &id, "-c", "broker.properties"]);
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"].iter().filter(|_| secured.is_some()) {
            format.args(["--add-scram", &format!("{mechanism}=[name={},password={}]", Self::USER, Self::PASSWORD)]);
        }
        output_of(&mut format);
        let mut kafka = Self {
            address,
            secured,
            relays: relayed.into_iter().map(|(_, relay)| relay).collect(),
            process: None,
            jvm_flags,
            dir,
        };
        kafka.start_again();
        kafka
    }

    /// Ends it as `kill -9` does.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn stop(&mut self) {
        let mut process = self.process.take().expect("the broker runs");
        process.signal(Signal::TERM);
        process.wait();
    }

    pub fn start_again(&mut self) {
        let mut broker = java(Path::new("java"), self.jvm_flags, "kafka.Kafka");
        broker.current_dir(&self.dir).arg("broker.properties");
        let mut process = Process::spawn(broker, &self.dir.path().join("broker.log"));
        wait_until("the broker", || {
            process.assert_alive();
            std::net::TcpStream::connect(&self.address).is_ok()
                && self
                    .admin()
                    .inner()
                    .fetch_metadata(None, Duration::from_secs(2))
                    .is_ok_and(|m| !m.brokers().is_empty())
        });
        self.process = Some(process);
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address);
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().unwrap()
    }

    pub fn create_topic(&self, name: &str, partitions: i32) {
        self.create_topic_with(name, partitions, &[]);
    }

    pub fn create_topic_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let (admin, topic) = (self.admin(), NewTopic { config: settings.into(), ..topic });
        futures_executor::block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the new topic", || {
            admin.inner().fetch_watermarks(name, partitions - 1, Duration::from_secs(1)).is_ok()
        });
    }

    /// Keys and values as JSON. Null is none.
    pub fn produce(&self, topic: &str, partition: i32, records: &[(Value, Value)]) {
        let mut config = self.client_config();
        let producer: BaseProducer = config.set("enable.idempotence", "true").set("linger.ms", "100").create().unwrap();
        for (key, value) in records {
            let [key, payload] = [key, value].map(|part| (!part.is_null()).then(|| part.to_string()));
            let record = BaseRecord::<String, String>::to(topic).partition(partition);
            producer
                .send(BaseRecord { key: key.as_ref(), payload: payload.as_ref(), ..record })
                .map_err(|(error, _)| error)
                .unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// Removes all that a partition holds, as retention would.
    pub fn expire(&self, topic: &str, partition: i32) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::End).unwrap();
        futures_executor::block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }

    /// Nobody else may then use the resource. `rule` is in the words of `kafka-acls.sh`.
    pub fn allow_user(&self, rule: &str) {
        let mut tool = java(Path::new("java"), QUICK_JVM, "org.apache.kafka.tools.AclCommand");
        tool.args(["--bootstrap-server", &self.address, "--add", "--allow-principal", &format!("User:{}", Self::USER)]);
        output_of(tool.args(rule.split(' ')));
    }

    /// The keys and values that a `read_committed` consumer sees now, partition by partition.
    pub fn committed(&self, topic: &str) -> Vec<(String, Option<String>)> {
        let mut config = self.client_config();
        config.set("group.id", "checker").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        let consumer: BaseConsumer =
            config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "5").create().unwrap();
        let (metadata, mut list) = (consumer.fetch_metadata(Some(topic), PATIENCE).unwrap(), TopicPartitionList::new());
        let partitions = metadata.topics()[0].partitions();
        partitions.iter().for_each(|at| list.add_partition_offset(topic, at.id(), Offset::Beginning).unwrap());
        consumer.assign(&list).unwrap();
        let (mut records, mut ended) = (Vec::new(), BTreeSet::new());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        while ended.len() < partitions.len() {
            match consumer.poll(PATIENCE).expect("the end of the topic") {
                Ok(record) => records.push((
                    record.partition(),
                    (record.key().map(text).unwrap_or_default(), record.payload().map(text)),
                )),
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                Err(_) => {}
            }
        }
        records.sort_by_key(|(partition, _)| *partition);
        records.into_iter().map(|(_, record)| record).collect()
    }

    pub fn delete_topic(&self, name: &str) {
        futures_executor::block_on(self.admin().delete_topics(&[name], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
    }
}
