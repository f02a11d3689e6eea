//! A consumer group's offsets, through the librdkafka calls that rust-rdkafka does not wrap. Every call blocks.

use std::ffi::{CStr, CString};
use std::ptr::null;

use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::types::{RDKafka, RDKafkaErrorCode as Code, RDKafkaEvent, RDKafkaQueue};
use rdkafka::{Offset, bindings as sys};

use super::admin::{Admin, TIMEOUT};
use super::context::Context;
use super::{client_config, partition_list};
use crate::{Client, Result, TopicsError, group_has_members};

/// A request that finds no coordinator, as on a new cluster, is not sent again by librdkafka. All can be repeated.
const ATTEMPT_MS: i32 = 3000;

pub fn offsets(admin: &Admin, client: &Client, group: &str) -> Result<Offsets> {
    let name = c_name(group)?;
    // When the coordinator has moved, librdkafka tells the client's own group, and crashes if there is none. It never joins.
    let mut config = client_config(client.native()?);
    let member: BaseConsumer<Context<()>> =
        config.set("group.id", group).set("enable.auto.commit", "false").create_with_context(Context::new(client))?;
    // SAFETY: librdkafka copies the request, which is destroyed once.
    let send = |client, queue| unsafe {
        let mut request = sys::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), null());
        sys::rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, null(), queue);
        sys::rd_kafka_ListConsumerGroupOffsets_destroy(request);
    };
    let answer = exchange(member.client(), send, sys::rd_kafka_ListConsumerGroupOffsets_result_groups);
    unless_missing(answer).map_err(|code| explain(admin, group, code))
}

pub fn alter(admin: &Admin, group: &str, changes: &OffsetChanges) -> Result<()> {
    let name = c_name(group)?;
    let moved = partition_list(changes.iter().filter_map(|(at, offset)| Some((at, Offset::Offset((*offset)?)))))?;
    let forgotten = changes.iter().filter(|(_, offset)| offset.is_none());
    let forgotten = partition_list(forgotten.map(|(at, _)| (at, Offset::Invalid)))?;
    if moved.count() > 0 {
        // SAFETY: as in `offsets`.
        let send = |client, queue| unsafe {
            let mut request = sys::rd_kafka_AlterConsumerGroupOffsets_new(name.as_ptr(), moved.ptr());
            sys::rd_kafka_AlterConsumerGroupOffsets(client, &mut request, 1, null(), queue);
            sys::rd_kafka_AlterConsumerGroupOffsets_destroy(request);
        };
        exchange(admin.client(), send, sys::rd_kafka_AlterConsumerGroupOffsets_result_groups)
            .map_err(|code| explain(admin, group, code))?;
    }
    if forgotten.count() > 0 {
        // SAFETY: as in `offsets`.
        let send = |client, queue| unsafe {
            let mut request = sys::rd_kafka_DeleteConsumerGroupOffsets_new(name.as_ptr(), forgotten.ptr());
            sys::rd_kafka_DeleteConsumerGroupOffsets(client, &mut request, 1, null(), queue);
            sys::rd_kafka_DeleteConsumerGroupOffsets_destroy(request);
        };
        unless_missing(exchange(admin.client(), send, sys::rd_kafka_DeleteConsumerGroupOffsets_result_groups))
            .map_err(|code| explain(admin, group, code))?;
    }
    Ok(())
}

pub fn delete(admin: &Admin, group: &str) -> Result<()> {
    let name = c_name(group)?;
    // SAFETY: as in `offsets`.
    let send = |client, queue| unsafe {
        let mut request = sys::rd_kafka_DeleteGroup_new(name.as_ptr());
        sys::rd_kafka_DeleteGroups(client, &mut request, 1, null(), queue);
        sys::rd_kafka_DeleteGroup_destroy(request);
    };
    let answer = exchange(admin.client(), send, sys::rd_kafka_DeleteGroups_result_groups);
    unless_missing(answer).map(drop).map_err(|code| explain(admin, group, code))
}

pub fn c_name(group: &str) -> Result<CString> {
    CString::new(group).map_err(|_| TopicsError::Invalid("A group id cannot hold a NUL character".into()))
}

type Answer = std::result::Result<Offsets, Code>;

fn unless_missing(answer: Answer) -> Answer {
    answer.or_else(|code| if code == Code::GroupIdNotFound { Ok(Offsets::new()) } else { Err(code) })
}

fn explain(admin: &Admin, group: &str, code: Code) -> TopicsError {
    match code {
        Code::NonEmptyGroup | Code::UnknownMemberId | Code::GroupSubscribedToTopic => group_has_members(group),
        Code::UnknownTopicOrPartition => TopicsError::Invalid("One of the topics or partitions does not exist".into()),
        other => admin.explain(format!("group {group}: {other}")),
    }
}

type ResultGroups = unsafe extern "C" fn(*const RDKafkaEvent, *mut usize) -> *mut *const sys::rd_kafka_group_result_t;

/// Sends a request, and reads the answer unless it is an error.
///
/// # Safety
/// `client` is alive.
pub unsafe fn ask_once<T>(
    client: *mut RDKafka,
    send: impl Fn(*mut RDKafka, *mut RDKafkaQueue),
    read: impl FnOnce(*mut RDKafkaEvent) -> std::result::Result<T, Code>,
) -> std::result::Result<T, Code> {
    // SAFETY: the queue and the event are made, read and destroyed here.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client);
        send(client, queue);
        let event = sys::rd_kafka_queue_poll(queue, ATTEMPT_MS);
        let code = if event.is_null() { Code::OperationTimedOut } else { sys::rd_kafka_event_error(event).into() };
        let answer = if code == Code::NoError { read(event) } else { Err(code) };
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_queue_destroy(queue);
        answer
    }
}

/// Sends one request about one group. `groups` must be the accessor for that kind of request.
fn exchange(
    client: &rdkafka::client::Client<Context<()>>,
    send: impl Fn(*mut RDKafka, *mut RDKafkaQueue),
    groups: ResultGroups,
) -> Answer {
    let (client, started) = (client.native_ptr(), std::time::Instant::now());
    loop {
        // SAFETY: the client is alive, and the caller vouches for the accessor.
        let answer = unsafe { ask_once(client, &send, |event| read(event, groups)) };
        let moving = matches!(
            answer,
            Err(Code::OperationTimedOut
                | Code::NotCoordinator
                | Code::CoordinatorLoadInProgress
                | Code::CoordinatorNotAvailable)
        );
        if !moving || started.elapsed() > TIMEOUT * 2 {
            return answer;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// # Safety
/// `event` is a live answer of the kind that `groups` reads.
unsafe fn read(event: *mut RDKafkaEvent, groups: ResultGroups) -> Answer {
    let check = |error: rdkafka::types::RDKafkaRespErr| match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(code),
    };
    let mut offsets = Offsets::new();
    // SAFETY: every pointer comes from the event, and is checked for null where librdkafka allows one.
    unsafe {
        let mut count = 0;
        let results = groups(event, &mut count);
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
