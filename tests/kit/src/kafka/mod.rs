//! A real Apache Kafka cluster, of one broker or of three.

mod broker;
mod zookeeper;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

pub use self::broker::Broker;
use self::broker::Listener;
use self::zookeeper::ZooKeeper;
use crate::{Kdc, PATIENCE, QUICK_JVM, Relay, TokenServer, free_port, java, output_of, wait_until};

pub struct Kafka {
    /// This lists all its brokers.
    pub address: String,
    /// These are the ports for `SSL` with a client's certificate, `SASL_SSL` and `SASL_PLAINTEXT`, if it has them.
    pub secured: Option<[u16; 3]>,
    /// Each route to the cluster can be cut, and has a relay for every broker. A client that starts on one stays on it.
    pub routes: Vec<Vec<Relay>>,
    pub brokers: Vec<Broker>,
    _zookeeper: Option<ZooKeeper>,
}

/// A way to the brokers through relays.
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub round_trip: Duration,
    /// The brokers' certificates have the name `localhost`.
    pub has_tls: bool,
}

impl Kafka {
    pub const USER: &str = "connect";
    pub const PASSWORD: &str = "broker-secret";

    /// Gives the broker for all tests that do not disturb it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| {
            if zookeeper::is_needed() {
                return Kafka::start(QUICK_JVM, &[]);
            }
            let secured = [(); 3].map(|()| free_port());
            let listener = |(protocol, port): (&'static str, u16)| Listener {
                protocol,
                port,
                advertised: format!("localhost:{port}"),
                name: protocol.into(),
            };
            let listeners = ["SSL", "SASL_SSL", "SASL_PLAINTEXT"].into_iter().zip(secured).map(listener).collect();
            Kafka { secured: Some(secured), ..Kafka::launch(QUICK_JVM, vec![listeners], &[]) }
        });
        &SHARED
    }

    /// Starts one broker, with these further settings.
    pub fn start(jvm_flags: &'static [&'static str], settings: &[(&str, &str)]) -> Self {
        Self::launch(jvm_flags, vec![Vec::new()], settings)
    }

    /// Starts a broker that takes OAuth and Kerberos logins, and wants each again after two seconds. Returns it with
    /// the address for those.
    pub fn with_logins(tokens: &TokenServer, kdc: &Kdc) -> (Self, String) {
        let port = free_port();
        let address = format!("localhost:{port}");
        let listener = Listener { protocol: "SASL_SSL", port, advertised: address.clone(), name: "LOGINS".into() };
        let own_flags = [
            format!("-Djava.security.krb5.conf={}", kdc.path("krb5.conf").display()),
            format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}", tokens.url("jwks")),
        ];
        let flags = Vec::from_iter(QUICK_JVM.iter().copied().chain(own_flags.map(|flag| &*flag.leak())));
        let kerberos = format!(
            r#"com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true isInitiator=false keyTab="{}" principal="{}";"#,
            kdc.path("kafka.keytab").display(),
            Kdc::BROKER
        );
        let oauth = "org.apache.kafka.common.security.oauthbearer.OAuthBearer";
        let settings = [
            ("listener.name.logins.sasl.enabled.mechanisms", "OAUTHBEARER,GSSAPI"),
            ("listener.name.logins.gssapi.sasl.jaas.config", &kerberos),
            ("listener.name.logins.oauthbearer.sasl.jaas.config", &format!("{oauth}LoginModule required;")),
            (
                "listener.name.logins.oauthbearer.sasl.server.callback.handler.class",
                &format!("{oauth}ValidatorCallbackHandler"),
            ),
            ("sasl.oauthbearer.jwks.endpoint.url", &tokens.url("jwks")),
            ("sasl.oauthbearer.expected.audience", TokenServer::AUDIENCE),
            ("sasl.oauthbearer.clock.skew.seconds", "1"),
            ("sasl.kerberos.service.name", "kafka"),
            ("connections.max.reauth.ms", "2000"),
        ];
        (Self::launch(flags.leak(), vec![vec![listener]], &settings), address)
    }

    /// Every topic has three replicas, and takes writes while two are in sync.
    pub fn of_three_brokers(route_count: usize) -> Self {
        // A broker that is back leads its partitions again soon, so that its next failure matters too.
        let settings = [("leader.imbalance.check.interval.seconds", "5")];
        Self::with_routes(QUICK_JVM, 3, &vec![Route::default(); route_count], &settings)
    }

    pub fn with_routes(
        jvm_flags: &'static [&'static str],
        broker_count: usize,
        routes: &[Route],
        settings: &[(&str, &str)],
    ) -> Self {
        let mut listeners = Vec::from_iter((0..broker_count).map(|_| Vec::new()));
        let mut relays = Vec::new();
        for (number, route) in routes.iter().enumerate() {
            let add_relay = |listeners: &mut Vec<Listener>| {
                let port = free_port();
                let relay = Relay::delayed(port, route.round_trip);
                let (protocol, host) = if route.has_tls { ("SSL", "localhost") } else { ("PLAINTEXT", "127.0.0.1") };
                let advertised = format!("{host}:{}", relay.port);
                listeners.push(Listener { protocol, port, advertised, name: format!("ROUTE{number}") });
                relay
            };
            relays.push(listeners.iter_mut().map(add_relay).collect());
        }
        Self { routes: relays, ..Self::launch(jvm_flags, listeners, settings) }
    }

    /// `listeners` has a list for each broker.
    fn launch(jvm_flags: &'static [&'static str], listeners: Vec<Vec<Listener>>, settings: &[(&str, &str)]) -> Self {
        let mut brokers = Vec::from_iter((1..=listeners.len() as i32).map(|id| Broker::new(id, jvm_flags)));
        let zookeeper = zookeeper::is_needed().then(ZooKeeper::start);
        for (broker, own) in brokers.iter().zip(&listeners) {
            broker.format(&brokers, own, settings, zookeeper.as_ref());
        }
        brokers.iter_mut().for_each(Broker::spawn);
        brokers.iter_mut().for_each(Broker::await_start);
        let address = Vec::from_iter(brokers.iter().map(|broker| broker.address.as_str())).join(",");
        Self { address, secured: None, routes: Vec::new(), brokers, _zookeeper: zookeeper }
    }

    pub fn address_by_route(&self, route: usize) -> String {
        Vec::from_iter(self.routes[route].iter().map(|relay| format!("127.0.0.1:{}", relay.port))).join(",")
    }

    /// Returns once the other brokers know that this one is gone, and lead all its partitions.
    pub fn await_new_leaders(&self, gone: usize) {
        let gone = self.brokers[gone].id;
        let has_moved_on = |broker: &Broker| broker.view().is_some_and(|(alive, led)| led && !alive.contains(&gone));
        wait_until("new leaders", || self.brokers.iter().filter(|broker| broker.id != gone).all(has_moved_on));
    }

    /// Returns once any one broker could be lost.
    pub fn await_replicas_in_sync(&self) {
        wait_until("all replicas to be in sync", || {
            self.admin().inner().fetch_metadata(None, Duration::from_secs(2)).is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                partitions.all(|partition| partition.isr().len() == partition.replicas().len())
            })
        });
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
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(self.brokers.len() as i32));
        let admin = self.admin();
        let topic = NewTopic { config: settings.into(), ..topic };
        futures_executor::block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the new topic", || {
            admin.inner().fetch_watermarks(name, partitions - 1, Duration::from_secs(1)).is_ok()
        });
    }

    /// The topic's other settings go back to their defaults.
    pub fn configure_topic(&self, name: &str, key: &str, value: &str) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(name)).set(key, value);
        let admin = self.admin();
        futures_executor::block_on(admin.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the topic's new setting", || {
            let described = admin.describe_configs([&change.specifier], &AdminOptions::new());
            let described = futures_executor::block_on(described).unwrap().remove(0).unwrap();
            described.get(key).is_some_and(|entry| entry.value.as_deref() == Some(value))
        });
    }

    /// Writes the values in one transaction, to the first partition.
    pub fn transact(&self, topic: &str, values: &[&str], commits: bool) {
        let producer: BaseProducer = self.client_config().set("transactional.id", topic).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        for value in values {
            producer.send(BaseRecord::<str, str>::to(topic).partition(0).payload(value)).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
    }

    /// Gives the offset that a group has committed in the first partition, with its metadata.
    pub fn group_offset(&self, group: &str, topic: &str) -> (Offset, String) {
        let consumer: BaseConsumer = self.client_config().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        let list = consumer.committed_offsets(list, PATIENCE).unwrap();
        let entry = list.elements().remove(0);
        (entry.offset(), entry.metadata().into())
    }

    /// Keys and values are JSON, where null stands for none.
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

    /// Gives the keys and values that a `read_committed` consumer sees now, partition by partition.
    pub fn committed(&self, topic: &str) -> Vec<(String, Option<String>)> {
        let mut config = self.client_config();
        config.set("group.id", "checker").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        let consumer: BaseConsumer =
            config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "5").create().unwrap();
        let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
        let mut list = TopicPartitionList::new();
        let partitions = metadata.topics()[0].partitions();
        partitions.iter().for_each(|at| list.add_partition_offset(topic, at.id(), Offset::Beginning).unwrap());
        consumer.assign(&list).unwrap();
        let mut records = Vec::new();
        let mut ended = BTreeSet::new();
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
