//! Asks about the cluster, and for the ids and settings of topics, over the connections of any client. Every call blocks.

use std::ffi::CString;
use std::ptr::null;

use rdkafka::client::Client;
use rdkafka::types::{RDKafkaConfigSource, RDKafkaErrorCode as Code, RDKafkaResourceType, RDKafkaRespErr};
use rdkafka::{ClientContext, bindings as sys};

use super::event::{Event, request, text};

/// Brokers older than Kafka 2.8 give this id to every topic.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// An answer or an error for each topic, by its name.
pub type ByTopic<T> = std::collections::BTreeMap<String, Result<T, Code>>;

pub struct TopicDescription {
    /// It is empty if the broker has no ids.
    pub id: String,
    pub partitions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The value was set for the topic, or for the brokers while they ran.
    Assigned,
    /// The value is in the brokers' files, or cannot be changed.
    Fixed,
    Default,
}

pub struct TopicSetting {
    pub name: String,
    pub value: String,
    pub origin: Origin,
}

pub fn describe_cluster<C: ClientContext>(client: &Client<C>) -> Result<(), Code> {
    // SAFETY: the client and the queue are alive, and null stands for the default options.
    let send = |client, queue| unsafe { sys::rd_kafka_DescribeCluster(client, null(), queue) };
    request(client, send, |_| Ok(()))
}

pub fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    topics: &[String],
) -> Result<ByTopic<TopicDescription>, Code> {
    let names = c_names(topics)?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    // SAFETY: librdkafka copies the collection, which is destroyed once.
    let send = |client, queue| unsafe {
        let collection = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        sys::rd_kafka_DescribeTopics(client, collection, null(), queue);
        sys::rd_kafka_TopicCollection_destroy(collection);
    };
    // SAFETY: the event answers that request.
    request(client, send, |event| Ok(unsafe { read_descriptions(event) }))
}

pub fn describe_configs<C: ClientContext>(
    client: &Client<C>,
    topics: &[String],
) -> Result<ByTopic<Vec<TopicSetting>>, Code> {
    let names = c_names(topics)?;
    // SAFETY: librdkafka copies the resources, which are destroyed once.
    let send = |client, queue| unsafe {
        let kind = RDKafkaResourceType::RD_KAFKA_RESOURCE_TOPIC;
        let mut resources =
            Vec::from_iter(names.iter().map(|name| sys::rd_kafka_ConfigResource_new(kind, name.as_ptr())));
        sys::rd_kafka_DescribeConfigs(client, resources.as_mut_ptr(), resources.len(), null(), queue);
        sys::rd_kafka_ConfigResource_destroy_array(resources.as_mut_ptr(), resources.len());
    };
    // SAFETY: the event answers that request.
    request(client, send, |event| Ok(unsafe { read_settings(event) }))
}

fn c_names(topics: &[String]) -> Result<Vec<CString>, Code> {
    topics.iter().map(|topic| CString::new(topic.as_str()).map_err(|_| Code::InvalidTopic)).collect()
}

/// # Safety
/// `event` is a description of topics.
unsafe fn read_descriptions(event: &Event) -> ByTopic<TopicDescription> {
    // SAFETY: every pointer comes from the event, and is checked for null where librdkafka allows one.
    unsafe {
        let mut count = 0;
        let topics = sys::rd_kafka_DescribeTopics_result_topics(event.as_ptr(), &mut count);
        let read = |index| {
            let topic = *topics.add(index);
            let name = text(sys::rd_kafka_TopicDescription_name(topic))?;
            let error = sys::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                return Some((name.into(), Err(sys::rd_kafka_error_code(error).into())));
            }
            let id = text(sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(topic)));
            let id = id.filter(|id| id != NO_ID).unwrap_or_default().into();
            let mut partitions = 0;
            sys::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            Some((name.into(), Ok(TopicDescription { id, partitions: partitions as u32 })))
        };
        (0..count).filter_map(read).collect()
    }
}

/// # Safety
/// `event` is a description of configs.
unsafe fn read_settings(event: &Event) -> ByTopic<Vec<TopicSetting>> {
    // SAFETY: every pointer comes from the event, and is checked for null where librdkafka allows one.
    unsafe {
        let mut count = 0;
        let resources = sys::rd_kafka_DescribeConfigs_result_resources(event.as_ptr(), &mut count);
        let read = |index| {
            let resource = *resources.add(index);
            let name = text(sys::rd_kafka_ConfigResource_name(resource))?;
            let error = sys::rd_kafka_ConfigResource_error(resource);
            if error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                return Some((name.into(), Err(error.into())));
            }
            let mut count = 0;
            let entries = sys::rd_kafka_ConfigResource_configs(resource, &mut count);
            let setting = |index| {
                let entry = *entries.add(index);
                let key = text(sys::rd_kafka_ConfigEntry_name(entry))?;
                let value = text(sys::rd_kafka_ConfigEntry_value(entry))?;
                let origin = match sys::rd_kafka_ConfigEntry_source(entry) {
                    _ if sys::rd_kafka_ConfigEntry_is_read_only(entry) == 1 => Origin::Fixed,
                    RDKafkaConfigSource::RD_KAFKA_CONFIG_SOURCE_STATIC_BROKER_CONFIG => Origin::Fixed,
                    RDKafkaConfigSource::RD_KAFKA_CONFIG_SOURCE_DEFAULT_CONFIG => Origin::Default,
                    _ => Origin::Assigned,
                };
                Some(TopicSetting { name: key.into(), value: value.into(), origin })
            };
            Some((name.into(), Ok((0..count).filter_map(setting).collect())))
        };
        (0..count).filter_map(read).collect()
    }
}
