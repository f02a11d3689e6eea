//! From a new instance to one that is ready: restoring its state, and waiting for the topics to be whole.

use std::sync::Arc;
use std::time::Duration;

use ferrule_data::converters::Part;
use ferrule_model::config::Settings;
use ferrule_sandbox::{Fault, TransformGuest};
use ferrule_topics::TopicsError;
use tokio::time::timeout;

use super::follower::Follower;
use super::journal::{Mark, SavedState, Unusable};
use super::resume::{Extents, now_ms};
use super::{LOG_EVERY, Plan, Stage, folders};
use crate::backoff::Backoff;
use crate::config::providers::Resolved;
use crate::task::{Conversion, Ending, internal_error};

pub async fn load(plan: &Plan, mut guest: TransformGuest) -> Result<Follower<'_>, Ending> {
    let filler = plan.filler().await?;
    let conversion = plan.conversion(filler.as_ref().map(|filler| &filler.settings))?;
    let mut extents = plan.extents().await?;
    // Nothing else says that the topic's name is right.
    let mut pause = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
    while let Some(topic) = plan.topics.iter().find(|topic| filler.is_none() && !extents.contains_key(*topic)) {
        plan.waits_for(format!("the topic {topic} to exist"));
        tokio::time::sleep(pause.next()).await;
        extents = plan.extents().await?;
    }
    plan.waits_for("its saved state to be read".into());
    let mark = plan.restore(&mut guest, &extents).await?;
    let mut follower = Follower::start(plan, guest, conversion, mark, extents).await?;
    if let Some(filler) = filler {
        plan.await_offsets(&mut follower, &filler.settings).await?;
    }
    plan.waits_for(format!("{} to be read to the end", plan.topics.join(", ")));
    follower.finish_loading().await?;
    plan.stage.send_replace(Stage::Ready);
    Ok(follower)
}

impl Plan {
    fn waits_for(&self, awaited: String) {
        self.stage.send_if_modified(|stage| {
            let is_new = !matches!(stage, Stage::Loading(known) if *known == awaited);
            if is_new {
                tracing::info!("{} waits for {awaited}", self.name);
                *stage = Stage::Loading(awaited);
            }
            is_new
        });
    }

    /// The config of the connector that fills the topics, if one is named.
    async fn filler(&self) -> Result<Option<Arc<Resolved>>, Ending> {
        let (Some(name), worker) = (&self.connector, &self.context.worker) else { return Ok(None) };
        if *name == self.context.deployment().name {
            return Err(Ending::Fail(
                "it would wait for its own connector. Capture that table with another one".into(),
            ));
        }
        let mut stored = worker.offsets_stored.subscribe();
        loop {
            match worker.view(name) {
                Ok(view) => {
                    return worker.resolved(&view).await.map(Some).map_err(|e| Ending::Fail(format!("{name}: {e}")));
                }
                Err(_) => self.waits_for(format!("the connector {name} to be created")),
            }
            let _ = timeout(LOG_EVERY, stored.changed()).await;
        }
    }

    /// Each converter is the transform's own, else that which wrote the topics, else this connector's.
    fn conversion(&self, filler: Option<&Settings>) -> Result<Conversion, Ending> {
        let mut settings = filler.unwrap_or(self.context.deployment().config()).clone();
        for key in Part::ALL.map(|part| format!("{}.converter", part.name())) {
            if self.converters.contains_key(&key) {
                settings.retain(|known, _| !known.starts_with(&key));
            } else if self.converters.keys().any(|own| own.starts_with(&key)) {
                return Err(Ending::Fail(format!("its options for {key} need {}.{key}", self.name)));
            }
        }
        settings.extend(self.converters.clone());
        Conversion::new(&self.context.worker.config, &settings)
    }

    /// Waits out an outage.
    pub(super) async fn extents(&self) -> Result<Extents, Ending> {
        let (mut extents, mut backoff) = (Extents::new(), Backoff::default());
        for topic in &self.topics {
            loop {
                match self.context.worker.topics.extent(self.client.clone(), topic).await {
                    Ok(extent) => break drop(extents.insert(topic.clone(), extent)),
                    Err(TopicsError::NotFound(_)) => break,
                    Err(TopicsError::Failed(cause)) => self.outlast(&mut backoff, &cause).await,
                    Err(refusal) => return Err(refusal.into()),
                }
            }
        }
        Ok(extents)
    }

    pub(super) async fn outlast(&self, backoff: &mut Backoff, cause: &str) {
        let delay = backoff.next();
        let _waiting = self.context.monitor().retrying(crate::Wait::Retry, delay, &format!("{}: {cause}", self.name));
        tokio::time::sleep(delay).await;
    }

    /// Takes the task's own state, else another task's, else none. No file changes before one of these is known to do.
    async fn restore(&self, guest: &mut TransformGuest, extents: &Extents) -> Result<Mark, Ending> {
        let (own, mut reasons) = (self.file.clone(), Vec::new());
        let note_damage = || self.context.monitor().usage.count("saved_state_damaged", 1);
        for path in
            tokio::task::spawn_blocking(move || folders::with_siblings(&own)).await.map_err(|_| internal_error())?
        {
            let shown = path.display().to_string();
            let reason = match SavedState::open(path, self.identity).await {
                Ok(mut saved) => {
                    if let Some(damage) = &saved.damage {
                        note_damage();
                        tracing::warn!("{shown} is cut short or damaged, so only its start is used: {damage}");
                    }
                    if let Some(loss) = saved.mark.loss(extents) {
                        return Err(self.not_whole(&loss, Vec::new(), extents));
                    }
                    saved.mark.extend(extents, &self.request.start_offsets);
                    match saved.mark.gap(extents, now_ms(), Duration::ZERO) {
                        None => return replay(guest, saved, &shown).await,
                        Some(gap) if saved.damage.is_some() => format!("it is damaged, and {gap}"),
                        Some(gap) => gap,
                    }
                }
                Err(Unusable::Damaged(damage)) => (note_damage(), format!("it is damaged: {damage}")).1,
                Err(Unusable::Foreign(reason)) => reason.into(),
            };
            reasons.push(format!("The saved state in {shown} is of no use: {reason}"));
        }
        reasons.iter().for_each(|reason| tracing::warn!("{reason}"));
        let mut mark = Mark { complete_at_ms: now_ms(), ..Mark::default() };
        mark.extend(extents, &self.request.start_offsets);
        let gap = mark.gap(extents, mark.complete_at_ms, Duration::ZERO);
        gap.map_or(Ok(mark), |gap| Err(self.not_whole(&gap, reasons, extents)))
    }

    fn not_whole(&self, gap: &str, mut reasons: Vec<String>, extents: &Extents) -> Ending {
        let ends = extents.values().flat_map(|extent| extent.bounds.iter().enumerate());
        let ends = Vec::from_iter(ends.map(|(partition, bounds)| format!("{partition}:{}", bounds.end))).join(",");
        reasons.truncate(3);
        let ends = if ends.is_empty() { "0:0" } else { &ends };
        reasons.push(format!("The partitions now end at {ends}. {}", self.request.remedy));
        Ending::Fail(format!("its state cannot be built whole, since {gap}\n{}", reasons.join("\n")))
    }

    /// Reads on meanwhile.
    async fn await_offsets(&self, follower: &mut Follower<'_>, filler: &Settings) -> Result<(), Ending> {
        let (worker, name) = (&self.context.worker, self.connector.as_deref().unwrap_or_default());
        let (positions, mut stored) = (worker.positions(name, filler), worker.offsets_stored.subscribe());
        loop {
            let reason = match positions.offsets().await {
                Ok(offsets) => follower.guest.waits_for(&Vec::from_iter(offsets.into_values())).await?,
                Err(outage) => Some(outage.to_string()),
            };
            let Some(reason) = reason else { return Ok(()) };
            self.waits_for(format!("the connector {name}: {reason}"));
            follower.read_until(timeout(LOG_EVERY, stored.changed())).await?.ok();
        }
    }
}

async fn replay(guest: &mut TransformGuest, mut saved: SavedState, file: &str) -> Result<Mark, Ending> {
    let unreadable = |error| Ending::Fail(format!("cannot read {file}: {error}"));
    while let Some(entry) = saved.next_entry().await.map_err(unreadable)? {
        if entry.is_empty() {
            continue;
        }
        match guest.restore(&entry).await {
            Err(Fault::Plugin(error)) => return Err(Ending::Fail(format!("cannot restore {file}: {error}"))),
            restored => restored?,
        }
    }
    tracing::info!("restored the state in {file}");
    Ok(saved.mark)
}
