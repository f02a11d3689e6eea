//! Reads and changes a consumer group's offsets. Every call blocks.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use ferrule_model::plugin::{OffsetChanges, Offsets};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::types::RDKafkaErrorCode as Code;

use super::client::{Admin, Context, PlainConsumer, TIMEOUT, client_config, group_name, partition_list};
use super::ffi::{GroupRequest, send_group_request};
use crate::client::Client;
use crate::error::{Result, TopicsError, group_has_members};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub fn offsets(admin: &Admin, client: &Client, group: &str) -> Result<Offsets> {
    group_name(group)?;
    // When the coordinator has moved, librdkafka tells the client's own group, and crashes if the client has none.
    // So the request goes through a consumer, which never joins.
    let mut config = client_config(client)?;
    config.set("group.id", group).set("enable.auto.commit", "false");
    let consumer: PlainConsumer = config.create_with_context(Context::new(client))?;
    send(admin, consumer.client(), group, GroupRequest::ListOffsets)
}

pub fn alter(admin: &Admin, group: &str, changes: &OffsetChanges) -> Result<()> {
    let moved = partition_list(changes.iter().filter_map(|(at, offset)| Some((at, Offset::Offset((*offset)?)))))?;
    let deleted = changes.iter().filter(|(_, offset)| offset.is_none());
    let deleted = partition_list(deleted.map(|(at, _)| (at, Offset::Invalid)))?;
    if moved.count() > 0 {
        send(admin, admin.client(), group, GroupRequest::AlterOffsets(&moved))?;
    }
    if deleted.count() > 0 {
        send(admin, admin.client(), group, GroupRequest::DeleteOffsets(&deleted))?;
    }
    Ok(())
}

pub fn set_if_idle(admin: &Admin, group: &str, offsets: &Offsets) -> Result<bool> {
    let offsets = partition_list(offsets.iter().map(|(at, offset)| (at, Offset::Offset(*offset))))?;
    match send_until_answered(admin.client(), &group_name(group)?, GroupRequest::AlterOffsets(&offsets)) {
        Ok(_) => Ok(true),
        Err(Code::UnknownMemberId | Code::RebalanceInProgress) => Ok(false),
        Err(code) => Err(explain(admin, group, code)),
    }
}

pub fn delete(admin: &Admin, group: &str) -> Result<()> {
    send(admin, admin.client(), group, GroupRequest::DeleteGroup).map(drop)
}

fn send(
    admin: &Admin,
    client: &rdkafka::client::Client<Context<()>>,
    group: &str,
    request: GroupRequest<'_>,
) -> Result<Offsets> {
    match send_until_answered(client, &group_name(group)?, request) {
        Err(Code::GroupIdNotFound) if !matches!(request, GroupRequest::AlterOffsets(_)) => Ok(Offsets::new()),
        answer => answer.map_err(|code| explain(admin, group, code)),
    }
}

/// librdkafka does not retry a request that finds no coordinator, as on a new cluster. Each of ours is safe to repeat.
fn send_until_answered(
    client: &rdkafka::client::Client<Context<()>>,
    group: &CStr,
    request: GroupRequest<'_>,
) -> std::result::Result<Offsets, Code> {
    let started = Instant::now();
    loop {
        match send_group_request(client, group, request) {
            Err(code) if is_coordinator_missing(code) && started.elapsed() <= TIMEOUT * 2 => {
                std::thread::sleep(RETRY_PAUSE)
            }
            answer => return answer,
        }
    }
}

fn is_coordinator_missing(code: Code) -> bool {
    matches!(
        code,
        Code::OperationTimedOut
            | Code::NotCoordinator
            | Code::CoordinatorLoadInProgress
            | Code::CoordinatorNotAvailable
    )
}

fn explain(admin: &Admin, group: &str, code: Code) -> TopicsError {
    match code {
        Code::NonEmptyGroup | Code::UnknownMemberId | Code::GroupSubscribedToTopic => group_has_members(group),
        Code::UnknownTopicOrPartition => TopicsError::Invalid("One of the topics or partitions does not exist".into()),
        other => admin.explain(format!("group {group}: {other}")),
    }
}
