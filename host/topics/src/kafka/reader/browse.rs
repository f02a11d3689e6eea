//! Reads a page of records outside any group. Every call blocks.

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::api::{Page, Selection};
use crate::client::Client;
use crate::error::{Result, TopicsError};
use crate::kafka::client::{Admin, Context, PlainConsumer, TIMEOUT, client_config};
use crate::kafka::ffi::append_message;

pub fn browse(admin: &Admin, client: &Client, topic: &str, selection: Selection) -> Result<Page> {
    let partitions = selection.partitions(topic, admin.partition_count(topic)?)?;
    let consumer: PlainConsumer = client_config(client)?
        // librdkafka wants a group even for a consumer that never joins it.
        .set("group.id", "ferrule-browser")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("auto.offset.reset", "earliest")
        .set("fetch.wait.max.ms", "10")
        .set("fetch.queue.backoff.ms", "5")
        .set("queued.max.messages.kbytes", "2048")
        .create_with_context(Context::new(client))?;
    let mut page = Page::default();
    for partition in partitions {
        let (start, end) = admin.client().fetch_watermarks(topic, partition, TIMEOUT).map_err(|e| admin.explain(e))?;
        let first = selection.first_offset(&(start..end));
        page.bounds.push((partition, start..end));
        if first == end || selection.is_met(&page.records) {
            continue;
        }
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(first))?;
        consumer.assign(&list)?;
        while !selection.is_met(&page.records) {
            match consumer.poll(TIMEOUT).ok_or_else(|| admin.explain("no records came in time"))? {
                Ok(message) if message.offset() >= end => break,
                Ok(message) => append_message(&message, &mut page.records).map_err(TopicsError::Failed)?,
                Err(KafkaError::PartitionEOF(_)) => break,
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(page)
}
