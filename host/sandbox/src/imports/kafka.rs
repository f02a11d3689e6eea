//! The `kafka` import: other Kafka clusters, through the worker's own client.

use std::sync::Arc;

use ferrule_model::plugin::{Offsets, TopicPartition};
use ferrule_model::{Batch, mirror, wire};
use ferrule_topics::{Client, Fetched, Kafka, NewTopic, OnRejection, Origin, Role, TopicSetting, Topics, TopicsError};
use wasmtime::component::Resource;

use super::io::{IoError, IoErrorKind, IoResult, Trappable, blocking};
use super::kafka_grants::{check_brokers, check_settings};
use super::view::View;
use crate::bindings::convert_all;
use crate::bindings::host::kafka::{self as wit, Host, HostCluster, PartitionOffset};
use crate::bindings::host::records;
use crate::grants::Grants;
use crate::resources::Cluster;

const MAX_CLUSTERS: usize = 8;
/// The client gives up sooner by itself.
const ADMIN_TIMEOUT_MS: u32 = 120_000;

type Handle = Resource<Cluster>;
type Pairs = Vec<(String, String)>;

mirror!(enum Origin, wit::Origin { Assigned Fixed Default });
mirror!(struct TopicSetting, wit::TopicSetting { name value origin });

pub struct Clusters {
    grants: Arc<Grants>,
    open_count: usize,
}

impl Clusters {
    pub fn new(grants: Arc<Grants>) -> Self {
        Self { grants, open_count: 0 }
    }

    async fn open(&self, settings: Pairs) -> IoResult<Cluster> {
        if self.open_count >= MAX_CLUSTERS {
            return Err(IoError::other(format!("a plugin may have {MAX_CLUSTERS} Kafka clusters open")));
        }
        let client = Client::new(Role::Admin, settings.into_iter().collect());
        check_settings(&self.grants, &client).await?;
        let reviewed = client.clone();
        if let Some(problem) = blocking(move || Ok(reviewed.review().problems.pop())).await? {
            return Err(IoError::other(problem.message));
        }
        let kafka = Kafka::new(client.clone());
        check_brokers(&self.grants, &kafka.brokers().await?).await?;
        Ok(Cluster { kafka, client, tail: None, producer: None, receipt: None })
    }
}

impl Cluster {
    fn client(&self, role: Role) -> Client {
        Client { role, ..self.client.clone() }
    }

    async fn write(&mut self, batch: records::Batch) -> IoResult<()> {
        let batch = wire::Receiver::default().receive(batch.into()).map_err(IoError::other)?;
        // An earlier write that has failed or timed out takes its producer with it.
        let earlier = self.producer.take();
        if let Some(receipt) = self.receipt.take() {
            receipt.await?;
        }
        let mut producer = match earlier {
            Some(producer) => producer,
            None => self.kafka.producer(self.client(Role::Producer))?,
        };
        let (receipt, mut rejections) = producer.send(&batch, OnRejection::Stop).await?;
        self.producer = Some(producer);
        self.receipt = Some(receipt);
        rejections.pop().map_or(Ok(()), |rejection| Err(IoError::other(rejection.message)))
    }
}

impl From<TopicsError> for IoError {
    fn from(error: TopicsError) -> Self {
        match error {
            TopicsError::NotFound(message) => Self::new(IoErrorKind::NotFound, message),
            TopicsError::Invalid(message) => Self::other(message),
            TopicsError::Failed(message) => Self::new(IoErrorKind::Unavailable, message),
        }
    }
}

fn to_offsets(list: Vec<PartitionOffset>) -> Offsets {
    list.into_iter().map(|at| (TopicPartition { topic: at.topic, partition: at.partition }, at.offset)).collect()
}

fn to_list(offsets: Offsets) -> Vec<PartitionOffset> {
    offsets
        .into_iter()
        .map(|(at, offset)| PartitionOffset { topic: at.topic, partition: at.partition, offset })
        .collect()
}

/// The contract promises a plugin names in UTF-8.
fn mend_header_names(batch: &mut Batch) {
    for index in 0..batch.headers.len() {
        if let std::borrow::Cow::Owned(name) = String::from_utf8_lossy(&batch.data[batch.headers[index].name.range()]) {
            batch.headers[index].name = batch.add_bytes(name.as_bytes());
        }
    }
}

impl View<'_, Clusters> {
    async fn request<T>(
        &mut self,
        handle: &Handle,
        request: impl AsyncFnOnce(&mut Cluster) -> Result<T, TopicsError>,
    ) -> Trappable<T> {
        let cluster = self.table.get_mut(handle)?;
        Ok(self.interruptible.run("Kafka", ADMIN_TIMEOUT_MS, async { Ok(request(cluster).await?) }).await)
    }
}

impl Host for View<'_, Clusters> {}

impl HostCluster for View<'_, Clusters> {
    async fn open(&mut self, settings: Pairs) -> Trappable<Handle> {
        let opened = self.interruptible.run("Kafka", ADMIN_TIMEOUT_MS, self.state.open(settings)).await;
        let handle = opened.and_then(|cluster| self.table.push(cluster).map_err(|_| IoError::too_many_handles()));
        self.state.open_count += usize::from(handle.is_ok());
        Ok(handle)
    }

    async fn topics(&mut self, handle: Handle) -> Trappable<Vec<(String, u32)>> {
        let topics = self.request(&handle, async |cluster| cluster.kafka.list().await).await?;
        Ok(topics.map(|topics| topics.into_iter().map(|(topic, count)| (topic, count as u32)).collect()))
    }

    async fn topic_ids(&mut self, handle: Handle, topics: Vec<String>) -> Trappable<Pairs> {
        let ids =
            self.request(&handle, async |cluster| cluster.kafka.ids(cluster.client.clone(), topics).await).await?;
        Ok(ids.map(Vec::from_iter))
    }

    async fn topic_settings(
        &mut self,
        handle: Handle,
        topics: Vec<String>,
    ) -> Trappable<Vec<(String, Vec<wit::TopicSetting>)>> {
        let topics = topics.into_iter().collect();
        let found = self.request(&handle, async |cluster| cluster.kafka.topic_settings(topics).await).await?;
        Ok(found.map(|found| found.into_iter().map(|(topic, settings)| (topic, convert_all(settings))).collect()))
    }

    async fn create_topic(
        &mut self,
        handle: Handle,
        name: String,
        partitions: i32,
        replicas: i32,
        cap_replicas: bool,
        settings: Pairs,
    ) -> Trappable<()> {
        let topic = NewTopic { name, partitions, replicas, cap_replicas, settings: settings.into_iter().collect() };
        self.request(&handle, async |cluster| cluster.kafka.create_topic(cluster.client.clone(), topic).await).await
    }

    async fn add_partitions(&mut self, handle: Handle, topic: String, total: u32) -> Trappable<()> {
        self.request(&handle, async |cluster| cluster.kafka.add_partitions(topic, total).await).await
    }

    async fn alter_topic(
        &mut self,
        handle: Handle,
        topic: String,
        changes: Vec<(String, Option<String>)>,
    ) -> Trappable<()> {
        self.request(&handle, async |cluster| cluster.kafka.alter_topic(topic, changes).await).await
    }

    async fn bounds(&mut self, handle: Handle, topic: String) -> Trappable<Vec<(i64, i64)>> {
        let extent =
            self.request(&handle, async |cluster| cluster.kafka.extent(cluster.client.clone(), &topic).await).await?;
        Ok(extent.map(|extent| extent.bounds.into_iter().map(|bounds| (bounds.start, bounds.end)).collect()))
    }

    async fn groups(&mut self, handle: Handle) -> Trappable<Vec<String>> {
        self.request(&handle, async |cluster| cluster.kafka.groups().await).await
    }

    async fn group_offsets(&mut self, handle: Handle, group: String) -> Trappable<Vec<PartitionOffset>> {
        let ask = async |cluster: &mut Cluster| cluster.kafka.group_offsets(cluster.client.clone(), &group).await;
        Ok(self.request(&handle, ask).await?.map(to_list))
    }

    async fn set_group_offsets(
        &mut self,
        handle: Handle,
        group: String,
        offsets: Vec<PartitionOffset>,
    ) -> Trappable<bool> {
        let offsets = to_offsets(offsets);
        self.request(&handle, async |cluster| cluster.kafka.set_idle_group_offsets(group, offsets).await).await
    }

    async fn assign(&mut self, handle: Handle, offsets: Vec<PartitionOffset>) -> Trappable<()> {
        let assign = async |cluster: &mut Cluster| {
            cluster.tail = None;
            if !offsets.is_empty() {
                let consumer = cluster.client(Role::Consumer);
                cluster.tail = Some(cluster.kafka.tail(consumer, to_offsets(offsets)).await?);
            }
            Ok(())
        };
        self.request(&handle, assign).await
    }

    async fn read(&mut self, handle: Handle, timeout_ms: u32) -> Trappable<wit::Fetched> {
        let cluster = self.table.get_mut(&handle)?;
        let reading = async {
            let Some(tail) = &mut cluster.tail else { return std::future::pending().await };
            let read = tail.next().await;
            if read.is_err() {
                // The client has moved past records that came with the error.
                cluster.tail = None;
            }
            Ok(read?)
        };
        let read = self.interruptible.wait("Kafka", timeout_ms, reading).await;
        Ok(read.map(|(Fetched { mut batch, offsets }, positions)| {
            mend_header_names(&mut batch);
            wit::Fetched { batch: wire::Sender::default().send(batch).into(), offsets, positions: to_list(positions) }
        }))
    }

    async fn ends(&mut self, handle: Handle) -> Trappable<Vec<PartitionOffset>> {
        let ends = async |cluster: &mut Cluster| match &mut cluster.tail {
            Some(tail) => tail.ends().await,
            None => Ok(Offsets::new()),
        };
        Ok(self.request(&handle, ends).await?.map(to_list))
    }

    async fn write(&mut self, handle: Handle, batch: records::Batch, timeout_ms: u32) -> Trappable<()> {
        let cluster = self.table.get_mut(&handle)?;
        Ok(self.interruptible.run("Kafka", timeout_ms, cluster.write(batch)).await)
    }

    async fn drop(&mut self, handle: Handle) -> wasmtime::Result<()> {
        self.table.delete(handle)?;
        self.state.open_count -= 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::{grants, view};

    #[tokio::test]
    async fn brokers_files_and_the_machines_identity_need_grants() {
        let mut clusters = view(Clusters::new(grants("sandbox.hosts", "127.0.0.1:1")));
        let keytab =
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true keyTab=\"k\" principal=\"p\";";
        let iam = "software.amazon.msk.auth.iam.IAMLoginModule required;";
        let cases: [(&[(&str, &str)], &str); 4] = [
            (&[("bootstrap.servers", "127.0.0.1:1,127.0.0.1:2")], "sandbox.hosts"),
            (&[("ssl.truststore.location", "roots.jks")], "sandbox.read.paths"),
            (
                &[
                    ("security.protocol", "SASL_SSL"),
                    ("sasl.kerberos.service.name", "kafka"),
                    ("sasl.jaas.config", keytab),
                ],
                "sandbox.read.paths",
            ),
            (
                &[("security.protocol", "SASL_SSL"), ("sasl.mechanism", "AWS_MSK_IAM"), ("sasl.jaas.config", iam)],
                "sandbox.aws.hosts",
            ),
        ];
        for (settings, remedy) in cases {
            let settings = [("bootstrap.servers", "127.0.0.1:1")].iter().chain(settings);
            let settings = settings.map(|(key, value)| (key.to_string(), value.to_string())).collect();
            let error = clusters.open(settings).await.unwrap().unwrap_err();
            assert!(error.kind == IoErrorKind::Denied && error.message.contains(remedy), "{}", error.message);
        }
    }
}
