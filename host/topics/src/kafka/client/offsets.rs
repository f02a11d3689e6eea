use std::collections::BTreeSet;
use std::time::Duration;

use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::{Offset, TopicPartitionList};

use super::metadata::refresh_metadata;
use crate::error::{Result, TopicsError};
use crate::subscription::check_topic_name;

const LIST_TIMEOUT: Duration = Duration::from_secs(3);

pub fn partition_list<'a>(
    offsets: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (at, offset) in offsets {
        check_topic_name(&at.topic).map_err(TopicsError::Invalid)?;
        list.add_partition(&at.topic, at.partition).set_offset(offset)?;
    }
    Ok(list)
}

/// Leaves out the partitions that have no offset.
pub fn offsets_of(list: &TopicPartitionList) -> Offsets {
    let known = list.elements().into_iter().filter_map(|at| match at.offset() {
        Offset::Offset(offset) => {
            Some((TopicPartition { topic: at.topic().into(), partition: at.partition() }, offset))
        }
        _ => None,
    });
    known.collect()
}

/// Gives the offsets of the partitions' beginnings or ends. This call blocks.
pub fn list_offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &[TopicPartition],
    place: Offset,
) -> Result<Offsets> {
    let offsets = ask_leaders(consumer, partitions, place);
    if offsets.is_err() {
        // Otherwise the next attempt would go to the same leaders, for as long as they are cached.
        for topic in BTreeSet::from_iter(partitions.iter().map(|at| &at.topic)) {
            refresh_metadata(consumer.client(), topic);
        }
    }
    offsets
}

fn ask_leaders<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &[TopicPartition],
    place: Offset,
) -> Result<Offsets> {
    let asked = partition_list(partitions.iter().map(|at| (at, place)))?;
    let found = consumer.offsets_for_times(asked, LIST_TIMEOUT)?;
    let mut offsets = Offsets::new();
    for at in partitions {
        let entry = found.find_partition(&at.topic, at.partition);
        match entry.map(|entry| (entry.error(), entry.offset())) {
            Some((Ok(()), Offset::Offset(offset))) => offsets.insert(at.clone(), offset),
            other => return Err(TopicsError::Failed(format!("{at}: {other:?}"))),
        };
    }
    Ok(offsets)
}
