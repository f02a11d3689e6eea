//! A topic's id, bounds and compaction. Blocks.

use std::ffi::{CStr, CString};
use std::time::Duration;

use ferrule_model::plugin::TopicPartition;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::types::{RDKafkaErrorCode as Code, RDKafkaEvent};
use rdkafka::{Offset, bindings as sys};

use super::admin::Admin;
use super::context::Context;
use super::groups::ask_once;
use super::log::locate;
use super::tail::outside_any_group;
use crate::{Client, Extent, Result, Role, no_such_topic};

/// Kafka's default, which is assumed where the topic's settings may not be read.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(86_400);

pub fn extent(admin: &Admin, client: &Client, topic: &str) -> Result<Extent> {
    let partitions =
        (0..admin.partition_count(topic)?).map(|partition| TopicPartition { topic: topic.into(), partition });
    let surveyor: BaseConsumer<Context<()>> = outside_any_group(client)?
        .set("isolation.level", "read_uncommitted")
        .create_with_context(Context::new(client))?;
    let partitions = Vec::from_iter(partitions);
    let locate = |place| locate(&surveyor, &partitions, place).map_err(|error| admin.explain(error));
    let (starts, ends) = (locate(Offset::Beginning)?, locate(Offset::End)?);
    let settings = admin.topic_settings(&Client { role: Role::Admin, ..client.clone() }, topic)?;
    let is_compacted = settings.get("cleanup.policy").is_none_or(|policy| policy.contains("compact"));
    let life = settings.get("delete.retention.ms").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);

    let name = CString::new(topic).map_err(|_| no_such_topic(topic))?;
    // SAFETY: the client is alive. librdkafka copies the request, which is destroyed once, and describes topics.
    let id = unsafe {
        let send = |client, queue| {
            let request = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
            sys::rd_kafka_DescribeTopics(client, request, std::ptr::null(), queue);
            sys::rd_kafka_TopicCollection_destroy(request);
        };
        ask_once(surveyor.client().native_ptr(), send, |event| topic_id(event))
    };
    Ok(Extent {
        id: id.map_err(|code| admin.explain(format!("cannot describe {topic}: {code}")))?,
        bounds: starts.into_values().zip(ends.into_values()).map(|(start, end)| start..end).collect(),
        tombstone_life: is_compacted.then(|| life.unwrap_or(TOMBSTONE_LIFE)),
    })
}

/// # Safety
/// `event` is a live description of topics.
unsafe fn topic_id(event: *mut RDKafkaEvent) -> std::result::Result<String, Code> {
    // SAFETY: every pointer comes from the event, and is checked for null where librdkafka allows one.
    unsafe {
        let mut count = 0;
        let topics = sys::rd_kafka_DescribeTopics_result_topics(event, &mut count);
        let topic = (count > 0).then(|| *topics).ok_or(Code::UnknownTopicOrPartition)?;
        let error = sys::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            return Err(sys::rd_kafka_error_code(error).into());
        }
        let text = sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(topic));
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into()).ok_or(Code::BadMessage)
    }
}
