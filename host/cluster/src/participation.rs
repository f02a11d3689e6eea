//! A worker's life in its cluster: it reads the topics, joins the group, and joins again whenever it drops out.

use std::sync::Arc;
use std::time::Duration;

use ferrule_control::now_ms;
use ferrule_task::TRANSACTION_TIMEOUT;
use ferrule_topics::{Role, TopicsError};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::committer;
use crate::group::{GroupDescription, Session, UNSETTLED_INTERVAL, committer_id, has_left};
use crate::leader::lead_when_elected;
use crate::reporter::{Reporter, report_leaving};
use crate::runners::Runners;
use crate::state::configs::ConfigCommand;

pub const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns once the worker has been told to stop and has left, or with an error that joining again cannot fix.
pub async fn participate(cluster: Arc<Cluster>, runners: Runners) -> Result<(), TopicsError> {
    let loggers = cluster.services.loggers.clone();
    let restartable = runners.clone();
    let on_command = move |command| match command {
        ConfigCommand::Restart { connector, restart } => restartable.restart(&connector, restart),
        ConfigCommand::SetLogLevel { logger, level } => drop(loggers.set(&logger, level)),
    };
    let Some(opened) = cluster.services.stopping.run_until_cancelled(cluster.log.open(on_command)).await else {
        return Ok(());
    };
    opened?;
    tokio::select! {
        ended = run_sessions(&cluster, &runners) => ended,
        failure = cluster.log.failure() => Err(failure),
    }
}

async fn run_sessions(cluster: &Arc<Cluster>, runners: &Runners) -> Result<(), TopicsError> {
    while !cluster.services.stopping.is_cancelled() {
        match run_session(cluster, runners).await {
            Err(TopicsError::Failed(reason)) => {
                tracing::warn!("this worker has stopped its tasks and joins its cluster anew, because {reason}");
                sleep(UNSETTLED_INTERVAL).await;
            }
            ended => return ended,
        }
    }
    Ok(())
}

async fn run_session(cluster: &Arc<Cluster>, runners: &Runners) -> Result<(), TopicsError> {
    let Cluster { services, log, group, leader_writer, .. } = &**cluster;
    let config = &log.config;
    let member = format!("ferrule-{:013}-{:08x}", now_ms(), fastrand::u32(..));
    let client = |role| services.config.internal_client(role, &member);
    // The producer comes before joining, so that every member can be fenced, and one that cannot write never leads.
    let producer = log.kafka.transactional(client(Role::Producer), committer_id(config, &member), TRANSACTION_TIMEOUT);
    let Some(producer) = services.stopping.run_until_cancelled(producer).await.transpose()? else { return Ok(()) };
    let consumer = log.kafka.join(client(Role::Consumer), &config.group, &config.config_topic.name).await?;
    let (commits, commit_queue) = mpsc::channel(committer::QUEUE_LENGTH);
    let session = Arc::new(Session::new(member.clone(), commits));

    let work_as_member = async {
        let _ = group.description.subscribe().wait_for(|group| group.members.contains(&member)).await;
        *group.session.lock() = Some(session.clone());
        tokio::select! {
            ended = committer::run(producer, commit_queue) => match ended {
                Ok(()) => has_left(),
                Err(error) => TopicsError::Failed(format!("it cannot store offsets: {error}")),
            },
            refusal = Reporter::new(cluster, runners, &session).run() => refusal,
            refusal = lead_when_elected(services, leader_writer, group, &session) => refusal,
        }
    };
    let mut run_assignment = std::pin::pin!(runners.follow_assignment(cluster, &session));
    let ended = tokio::select! {
        biased;
        error = group.keep_confirming(config, &session, &consumer) => Err(error),
        error = work_as_member => Err(error),
        () = &mut run_assignment => Ok(()),
    };
    session.ended.cancel();
    *group.session.lock() = None;
    leader_writer.close();
    group.description.send_replace(GroupDescription::default());
    if ended.is_ok() {
        let leave = async {
            report_leaving(cluster).await;
            consumer.leave().await
        };
        let _ = timeout(LEAVE_TIMEOUT, leave).await;
    } else {
        run_assignment.await;
    }
    ended
}
