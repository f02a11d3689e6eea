//! Sets a sink back to a time.

use ferrule_config::{Result, WorkerError, keys};
use ferrule_control::{now_ms, run_detached};
use ferrule_deploy::Deployment;
use ferrule_model::plugin::{OffsetChanges, PluginKind, TopicPartition};
use ferrule_store::TargetState;
use ferrule_topics::Role;
use serde::Serialize;

use super::sink_offsets::SinkOffsets;
use super::stopped::StoppedConnector;
use crate::worker::Worker;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Rewound {
    /// The time in milliseconds since 1970.
    time: i64,
    partitions: Vec<Move>,
    message: String,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Move {
    topic: String,
    partition: i32,
    from: i64,
    to: i64,
}

/// Stops the sink, moves its offsets back, and gives it the target state that it had. No offset moves forward.
pub async fn rewind(worker: &Worker, name: &str, time_ms: i64) -> Result<Rewound> {
    let view = worker.control.view(name)?;
    let deployment = worker.deploy(&view).await?;
    if deployment.plugin.kind != PluginKind::Sink {
        return Err(WorkerError::Invalid(format!(
            "Only a sink can be rewound to a time, and {name} is a source. Stop it, and change its offsets"
        )));
    }
    if !(0..=now_ms()).contains(&time_ms) {
        return Err(WorkerError::Invalid("The time must lie between 1970 and now. Check its time zone".into()));
    }
    let worker = worker.clone();
    let name = name.to_owned();
    run_detached(async move {
        worker.control.set_target(&name, TargetState::Stopped).await?;
        let rewound = rewind_stopped(&worker, &deployment, time_ms).await;
        worker.control.set_target(&name, view.stored.target).await?;
        rewound.map_err(|error| error.map_message(|text| deployment.redact(text)))
    })
    .await
}

async fn rewind_stopped(worker: &Worker, deployment: &Deployment, time_ms: i64) -> Result<Rewound> {
    let services = &worker.services;
    let name = &deployment.name;
    let config = deployment.config();
    let stopped = StoppedConnector::lock(worker, name).await?;
    let offsets = SinkOffsets::new(services, name, config);
    let subscription = keys::subscription(config).map_err(WorkerError::Invalid)?;
    let mut from = offsets.committed().await?;
    from.retain(|partition, _| subscription.matches(&partition.topic));
    let consumer = services.config.client(Role::Consumer, &format!("connector-rewind-{name}"), config);
    let to =
        if from.is_empty() { from.clone() } else { services.topics.back_to(consumer, from.clone(), time_ms).await? };

    let moved = to.iter().filter(|(partition, offset)| from[*partition] != **offset);
    let changes = OffsetChanges::from_iter(moved.map(|(partition, offset)| (partition.clone(), Some(*offset))));
    let distance = from.values().sum::<i64>() - to.values().sum::<i64>();
    let message = if changes.is_empty() {
        "Nothing has moved, because the sink has committed no record from that time on".into()
    } else if offsets.alter(deployment, changes).await? {
        format!("The sink is set back by {distance} offsets")
    } else {
        format!(
            "The sink's consumer group is set back by {distance} offsets. If the sink also keeps positions in the \
             system that it writes to, it goes on from those until they are changed there"
        )
    };
    stopped.check_still_stopped().await?;
    tracing::info!(connector = name, "rewound to {time_ms} ms after 1970. {message}");
    let to_move = |((TopicPartition { topic, partition }, from), to)| Move { topic, partition, from, to };
    let partitions = from.into_iter().zip(to.into_values()).map(to_move).collect();
    Ok(Rewound { time: time_ms, partitions, message })
}
