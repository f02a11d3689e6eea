//! Sets a sink back to a time.

use std::sync::Arc;

use ferrule_model::plugin::{OffsetChanges, PluginKind};
use ferrule_store::TargetState;
use ferrule_topics::Role;
use serde::Serialize;

use crate::config::keys;
use crate::deployment::Deployment;
use crate::editing::now_ms;
use crate::{Result, Worker, WorkerError, detached};

#[derive(Serialize, utoipa::ToSchema)]
pub struct Rewound {
    /// In ms since 1970.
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

impl Worker {
    /// Stops the sink, moves its offsets back, and gives it the target state that it had. No offset moves forward.
    pub async fn rewind(self: &Arc<Self>, name: &str, time_ms: i64) -> Result<Rewound> {
        let view = self.view(name)?;
        let deployment = self.deployment_of(&self.resolved(&view).await?).await?;
        if deployment.plugin.kind != PluginKind::Sink {
            return Err(WorkerError::Invalid(format!(
                "Only a sink can be rewound to a time, and {name} is a source. Stop it, and change its offsets"
            )));
        } else if !(0..=now_ms()).contains(&time_ms) {
            return Err(WorkerError::Invalid("The time must lie between 1970 and now. Check its time zone".into()));
        }
        let (worker, name) = (self.clone(), name.to_owned());
        detached(async move {
            worker.set_target(&name, TargetState::Stopped).await?;
            let rewound = worker.rewind_stopped(&deployment, time_ms).await;
            worker.set_target(&name, view.stored.target).await?;
            rewound.map_err(|error| error.reworded(|text| deployment.redact(text)))
        })
        .await
    }

    async fn rewind_stopped(self: &Arc<Self>, deployment: &Deployment, time_ms: i64) -> Result<Rewound> {
        let (name, config) = (&deployment.name, deployment.config());
        let (turn, _) = self.stopped(name).await?;
        let ((admin, group), subscription) =
            (self.group_of(name, config), keys::subscription(config).map_err(WorkerError::Invalid)?);
        let mut from = self.topics.group_offsets(admin, &group).await?;
        from.retain(|at, _| subscription.matches(&at.topic));
        let consumer = self.config.client(Role::Consumer, &format!("connector-rewind-{name}"), config);
        let to =
            if from.is_empty() { from.clone() } else { self.topics.back_to(consumer, from.clone(), time_ms).await? };
        let moved = OffsetChanges::from_iter(
            to.iter().filter(|(at, offset)| from[*at] != **offset).map(|(at, offset)| (at.clone(), Some(*offset))),
        );
        let records: i64 = from.values().sum::<i64>() - to.values().sum::<i64>();
        let message = if moved.is_empty() {
            "Nothing has moved, because the sink has committed no record from that time on".into()
        } else if self.move_sink(deployment, Some(moved)).await? {
            format!("The sink is set back by {records} offsets")
        } else {
            format!(
                "The sink's consumer group is set back by {records} offsets. If the sink also keeps positions in the \
                 system that it writes to, it goes on from those until they are changed there"
            )
        };
        turn.check_still_stopped().await?;
        tracing::info!(connector = name, "rewound to {time_ms} ms after 1970. {message}");
        let partitions = (from.into_iter().zip(to.into_values())).map(|((at, from), to)| Move {
            topic: at.topic,
            partition: at.partition,
            from,
            to,
        });
        Ok(Rewound { time: time_ms, partitions: partitions.collect(), message })
    }
}
