//! Takes over as leader whenever the group says so, and rebalances for as long as that lasts.

use std::time::Duration;

use ferrule_config::{Result, WorkerError};
use ferrule_control::Services;
use ferrule_task::{TRANSACTION_TIMEOUT, sleep_until};
use ferrule_topics::{Role, TopicsError};
use tokio::time::{Instant, sleep};

use super::rebalance::Rebalancer;
use super::writer::LeaderWriter;
use crate::group::{Group, Session};
use crate::state::Section;

const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Returns only if Kafka refuses permanently.
pub async fn lead_when_elected(
    services: &Services,
    writer: &LeaderWriter,
    group: &Group,
    session: &Session,
) -> TopicsError {
    let mut description = group.description.subscribe();
    loop {
        let _ = description.wait_for(|group| group.is_led_by(&session.member)).await;
        let ended = tokio::select! {
            ended = lead(services, writer, group, session) => ended,
            _ = description.wait_for(|group| !group.is_led_by(&session.member)) => Ok(()),
        };
        writer.abort();
        match ended {
            Ok(()) => {}
            Err(WorkerError::Invalid(refusal)) => return TopicsError::Invalid(refusal),
            Err(error) => {
                tracing::warn!("leading is interrupted: {error}");
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

/// Returns when the leader's producer must be replaced.
async fn lead(services: &Services, writer: &LeaderWriter, group: &Group, session: &Session) -> Result<()> {
    let log = &writer.log;
    let mut client = services.config.internal_client(Role::Producer, "ferrule-leader");
    // The assignment of a worker with thousands of tasks fits a topic's usual limit only when compressed.
    client.settings.insert("compression.type".into(), "gzip".into());
    client.settings.insert("max.request.size".into(), "48000000".into());
    let producer = log.kafka.transactional(client, log.config.leader_transactional_id(), TRANSACTION_TIMEOUT).await?;

    // Earlier leaders are fenced now. A description from before this might lack a member to which they have given work.
    let fenced_at = Instant::now();
    let mut description = group.description.subscribe();
    let mut changed = log.changed.subscribe();
    session.describe_now.notify_one();
    log.catch_up(&[Section::Configs, Section::Control]).await?;
    let _ =
        description.wait_for(|group| group.requested_at >= Some(fenced_at) && group.is_led_by(&session.member)).await;
    let producer_unusable = writer.open(producer);
    tracing::info!("this worker leads the cluster");

    let mut rebalancer = Rebalancer::new(services, writer);
    loop {
        rebalancer.members.clone_from(&description.borrow().members);
        changed.mark_unchanged();
        rebalancer.rebalance().await?;
        tokio::select! {
            _ = changed.changed() => {}
            _ = description.wait_for(|group| group.members != rebalancer.members) => {}
            () = sleep_until(rebalancer.next_delay_end()) => {}
            () = producer_unusable.cancelled() => return Ok(()),
        }
    }
}
