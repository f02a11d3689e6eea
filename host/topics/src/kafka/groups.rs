//! Reads and changes a consumer group's offsets. Every call blocks.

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

pub fn delete(admin: &Admin, group: &str) -> Result<()> {
    send(admin, admin.client(), group, GroupRequest::DeleteGroup).map(drop)
}

/// librdkafka does not retry a request that finds no coordinator, as on a new cluster. Each of ours is safe to repeat.
fn send(
    admin: &Admin,
    client: &rdkafka::client::Client<Context<()>>,
    group: &str,
    request: GroupRequest<'_>,
) -> Result<Offsets> {
    let name = group_name(group)?;
    let started = Instant::now();
    loop {
        match send_group_request(client, &name, request) {
            Ok(offsets) => return Ok(offsets),
            Err(Code::GroupIdNotFound) if !matches!(request, GroupRequest::AlterOffsets(_)) => {
                return Ok(Offsets::new());
            }
            Err(code) if is_coordinator_missing(code) && started.elapsed() <= TIMEOUT * 2 => {
                std::thread::sleep(RETRY_PAUSE)
            }
            Err(code) => return Err(explain(admin, group, code)),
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
