//! Admin requests about a consumer group. Every call blocks.

use std::ffi::CStr;
use std::ptr::null;

use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::client::Client;
use rdkafka::types::{RDKafkaErrorCode as Code, RDKafkaEvent};
use rdkafka::{ClientContext, TopicPartitionList, bindings as sys};

use super::event::{Event, request, text};

type ResultGroups = unsafe extern "C" fn(*const RDKafkaEvent, *mut usize) -> *mut *const sys::rd_kafka_group_result_t;

#[derive(Clone, Copy)]
pub enum GroupRequest<'a> {
    ListOffsets,
    AlterOffsets(&'a TopicPartitionList),
    DeleteOffsets(&'a TopicPartitionList),
    DeleteGroup,
}

#[derive(Clone, Debug)]
pub struct GroupMember {
    pub client_id: String,
    /// The broker gives a new id to a member that was evicted and has joined again.
    pub member_id: String,
    /// No member has a partition during a rebalance.
    pub has_partition: bool,
}

/// Gives the offsets that the answer lists.
pub fn send_group_request<C: ClientContext>(
    client: &Client<C>,
    group: &CStr,
    kind: GroupRequest<'_>,
) -> Result<Offsets, Code> {
    // SAFETY: librdkafka copies each request, which is destroyed once.
    let send = |client, queue| unsafe {
        match kind {
            GroupRequest::ListOffsets => {
                let mut list = sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), null());
                sys::rd_kafka_ListConsumerGroupOffsets(client, &mut list, 1, null(), queue);
                sys::rd_kafka_ListConsumerGroupOffsets_destroy(list);
            }
            GroupRequest::AlterOffsets(offsets) => {
                let mut alter = sys::rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), offsets.ptr());
                sys::rd_kafka_AlterConsumerGroupOffsets(client, &mut alter, 1, null(), queue);
                sys::rd_kafka_AlterConsumerGroupOffsets_destroy(alter);
            }
            GroupRequest::DeleteOffsets(partitions) => {
                let mut delete = sys::rd_kafka_DeleteConsumerGroupOffsets_new(group.as_ptr(), partitions.ptr());
                sys::rd_kafka_DeleteConsumerGroupOffsets(client, &mut delete, 1, null(), queue);
                sys::rd_kafka_DeleteConsumerGroupOffsets_destroy(delete);
            }
            GroupRequest::DeleteGroup => {
                let mut delete = sys::rd_kafka_DeleteGroup_new(group.as_ptr());
                sys::rd_kafka_DeleteGroups(client, &mut delete, 1, null(), queue);
                sys::rd_kafka_DeleteGroup_destroy(delete);
            }
        }
    };
    let groups: ResultGroups = match kind {
        GroupRequest::ListOffsets => sys::rd_kafka_ListConsumerGroupOffsets_result_groups,
        GroupRequest::AlterOffsets(_) => sys::rd_kafka_AlterConsumerGroupOffsets_result_groups,
        GroupRequest::DeleteOffsets(_) => sys::rd_kafka_DeleteConsumerGroupOffsets_result_groups,
        GroupRequest::DeleteGroup => sys::rd_kafka_DeleteGroups_result_groups,
    };
    // SAFETY: the accessor is the one for this kind of request.
    request(client, send, |event| unsafe { read_offsets(event, groups) })
}

pub fn describe_group<C: ClientContext>(client: &Client<C>, group: &CStr) -> Result<Vec<GroupMember>, Code> {
    // SAFETY: librdkafka copies the name.
    let send =
        |client, queue| unsafe { sys::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, null(), queue) };
    // SAFETY: the event answers that request.
    request(client, send, |event| unsafe { read_members(event) })
}

/// Fails unless every broker has answered.
pub fn list_groups<C: ClientContext>(client: &Client<C>) -> Result<Vec<String>, Code> {
    // SAFETY: the client and the queue are alive, and null stands for the default options.
    let send = |client, queue| unsafe { sys::rd_kafka_ListConsumerGroups(client, null(), queue) };
    // SAFETY: the event answers that request, and every pointer comes from it.
    request(client, send, |event| unsafe {
        let mut count = 0;
        let errors = sys::rd_kafka_ListConsumerGroups_result_errors(event.as_ptr(), &mut count);
        if count > 0 {
            return Err(sys::rd_kafka_error_code(*errors).into());
        }
        let groups = sys::rd_kafka_ListConsumerGroups_result_valid(event.as_ptr(), &mut count);
        let names =
            (0..count).filter_map(|index| text(sys::rd_kafka_ConsumerGroupListing_group_id(*groups.add(index))));
        Ok(names.map(Into::into).collect())
    })
}

/// # Safety
/// `event` is an answer of the kind that `groups` reads.
unsafe fn read_offsets(event: &Event, groups: ResultGroups) -> Result<Offsets, Code> {
    let check = |error: rdkafka::types::RDKafkaRespErr| match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(code),
    };
    let mut offsets = Offsets::new();
    // SAFETY: every pointer comes from the event, and is checked for null where librdkafka allows one.
    unsafe {
        let mut count = 0;
        let results = groups(event.as_ptr(), &mut count);
        for result in (0..count).map(|index| *results.add(index)) {
            let error = sys::rd_kafka_group_result_error(result);
            if !error.is_null() {
                check(sys::rd_kafka_error_code(error))?;
            }
            let Some(list) = sys::rd_kafka_group_result_partitions(result).as_ref() else { continue };
            for entry in (0..list.cnt as usize).map(|index| &*list.elems.add(index)) {
                check(entry.err)?;
                let topic = CStr::from_ptr(entry.topic).to_string_lossy().into();
                if entry.offset >= 0 {
                    offsets.insert(TopicPartition { topic, partition: entry.partition }, entry.offset);
                }
            }
        }
    }
    Ok(offsets)
}

/// # Safety
/// `event` is a description of groups.
unsafe fn read_members(event: &Event) -> Result<Vec<GroupMember>, Code> {
    // SAFETY: every pointer comes from the event, and is checked for null where librdkafka allows one.
    unsafe {
        let mut count = 0;
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(event.as_ptr(), &mut count);
        let group = (count > 0).then(|| *groups).ok_or(Code::GroupIdNotFound)?;
        let error = sys::rd_kafka_ConsumerGroupDescription_error(group);
        if !error.is_null() {
            return Err(sys::rd_kafka_error_code(error).into());
        }
        let is_stable = sys::rd_kafka_ConsumerGroupDescription_state(group)
            == sys::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE;
        let member = |index| {
            let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
            let copy = |at| text(at).unwrap_or_default().into_owned();
            let partitions =
                sys::rd_kafka_MemberAssignment_partitions(sys::rd_kafka_MemberDescription_assignment(member));
            GroupMember {
                client_id: copy(sys::rd_kafka_MemberDescription_client_id(member)),
                member_id: copy(sys::rd_kafka_MemberDescription_consumer_id(member)),
                has_partition: is_stable && partitions.as_ref().is_some_and(|list| list.cnt > 0),
            }
        };
        Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(group)).map(member).collect())
    }
}
