//! Makes a new instance ready: restores its saved state, and reads its topics to their ends.

use std::time::Duration;

use ferrule_sandbox::{Fault, TransformGuest};
use tokio::sync::watch;
use tokio::time::timeout;

use super::folders;
use super::follower::Follower;
use super::gaps::{self, Extents, now_ms};
use super::journal::{Bookmark, OpenError, SavedState};
use super::spec::SideInputSpec;
use crate::backoff::Backoff;
use crate::error::TaskError;
use crate::host::{OffsetReader, OtherConnector};

/// The upstream connector is looked at whenever any source stores offsets, and at least this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

pub enum Phase {
    WaitingFor(String),
    Ready,
    Failed(TaskError),
}

pub struct Loader<'a> {
    pub spec: &'a SideInputSpec,
    pub phase: &'a watch::Sender<Phase>,
}

impl<'a> Loader<'a> {
    pub async fn load(&self, mut guest: TransformGuest) -> Result<Follower<'a>, TaskError> {
        let spec = self.spec;
        let upstream = match &spec.upstream {
            Some(name) => Some((name, self.wait_for_connector(name).await?)),
            None => None,
        };
        let conversion = spec.conversion(upstream.as_ref().map(|(_, connector)| &connector.config.settings)).await?;
        // With no upstream connector to vouch for it, a missing topic may be a mistyped one, and is not taken as empty.
        let extents = if upstream.is_some() { spec.extents().await? } else { self.wait_for_topics().await? };
        self.report_waiting("its saved state to be read".into());
        let bookmark = self.restore(&mut guest, &extents).await?;
        let mut follower = Follower::start(spec, guest, conversion, bookmark, extents).await?;
        if let Some((name, connector)) = upstream {
            self.wait_for_offsets(&mut follower, name, &*connector.offsets).await?;
        }
        self.report_waiting(format!("{} to be read to the end", spec.topics.join(", ")));
        follower.finish_loading().await?;
        self.phase.send_replace(Phase::Ready);
        Ok(follower)
    }

    fn report_waiting(&self, awaited: String) {
        let is_known = matches!(&*self.phase.borrow(), Phase::WaitingFor(known) if *known == awaited);
        if !is_known {
            tracing::info!("{} waits for {awaited}", self.spec.name);
            self.phase.send_replace(Phase::WaitingFor(awaited));
        }
    }

    async fn wait_for_connector(&self, name: &str) -> Result<OtherConnector, TaskError> {
        let context = &self.spec.context;
        if name == context.pipeline.name {
            let reason = "it would wait for its own connector. Capture that table with another one";
            return Err(TaskError::Fatal(reason.into()));
        }
        let mut offsets_stored = context.env.offsets_stored.subscribe();
        loop {
            match context.env.host.find_connector(name).await {
                Ok(Some(connector)) => return Ok(connector),
                Ok(None) => self.report_waiting(format!("the connector {name} to be created")),
                Err(error) => return Err(TaskError::Fatal(format!("{name}: {error}"))),
            }
            let _ = timeout(RECHECK_INTERVAL, offsets_stored.changed()).await;
        }
    }

    async fn wait_for_topics(&self) -> Result<Extents, TaskError> {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
        loop {
            let extents = self.spec.extents().await?;
            let Some(missing) = self.spec.topics.iter().find(|topic| !extents.contains_key(*topic)) else {
                return Ok(extents);
            };
            self.report_waiting(format!("the topic {missing} to exist"));
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    /// Waits until the plugin is content with the upstream connector's offsets, and reads the topics meanwhile.
    async fn wait_for_offsets(
        &self,
        follower: &mut Follower<'_>,
        name: &str,
        upstream: &dyn OffsetReader,
    ) -> Result<(), TaskError> {
        let mut offsets_stored = self.spec.context.env.offsets_stored.subscribe();
        loop {
            let reason = match upstream.offsets().await {
                Ok(offsets) => follower.guest.waits_for(&Vec::from_iter(offsets.into_values())).await?,
                Err(outage) => Some(outage.to_string()),
            };
            let Some(reason) = reason else { return Ok(()) };
            self.report_waiting(format!("the connector {name}: {reason}"));
            let _ = follower.read_until(timeout(RECHECK_INTERVAL, offsets_stored.changed())).await?;
        }
    }

    /// Restores the task's own saved state if that is usable, else another task's, else starts empty. No file is changed
    /// until one of these is known to give a complete state.
    async fn restore(&self, guest: &mut TransformGuest, extents: &Extents) -> Result<Bookmark, TaskError> {
        let spec = self.spec;
        let own_file = spec.file.clone();
        let files = tokio::task::spawn_blocking(move || folders::files_of_all_tasks(&own_file)).await;
        let count_damage = || spec.context.monitor.usage.count("saved_state_damaged", 1);
        let mut reasons = Vec::new();
        for path in files.map_err(|_| TaskError::internal())? {
            let file = path.display().to_string();
            let reason = match SavedState::open(path, spec.identity).await {
                Ok(mut saved) => {
                    if let Some(damage) = &saved.damage {
                        count_damage();
                        tracing::warn!("{file} is cut short or damaged, so only its start is used: {damage}");
                    }
                    if let Some(loss) = gaps::find_loss(&saved.bookmark, extents) {
                        return Err(self.incomplete(&loss, Vec::new(), extents));
                    }
                    gaps::add_new_partitions(&mut saved.bookmark, extents, &spec.request.start_offsets);
                    match gaps::find_gap(&saved.bookmark, extents, now_ms(), Duration::ZERO) {
                        None => return restore_entries(guest, saved, &file).await,
                        Some(gap) if saved.damage.is_some() => format!("it is damaged, and {gap}"),
                        Some(gap) => gap,
                    }
                }
                Err(OpenError::Damaged(damage)) => {
                    count_damage();
                    format!("it is damaged: {damage}")
                }
                Err(OpenError::Incompatible(reason)) => reason.into(),
            };
            reasons.push(format!("The saved state in {file} is of no use: {reason}"));
        }
        for reason in &reasons {
            tracing::warn!("{reason}");
        }
        let mut start = Bookmark { complete_at_ms: now_ms(), ..Bookmark::default() };
        gaps::add_new_partitions(&mut start, extents, &spec.request.start_offsets);
        match gaps::find_gap(&start, extents, start.complete_at_ms, Duration::ZERO) {
            Some(gap) => Err(self.incomplete(&gap, reasons, extents)),
            None => Ok(start),
        }
    }

    /// `reasons` say why each saved state could not be used.
    fn incomplete(&self, gap: &str, mut reasons: Vec<String>, extents: &Extents) -> TaskError {
        let partitions = extents.values().flat_map(|extent| extent.bounds.iter().enumerate());
        let ends =
            Vec::from_iter(partitions.map(|(partition, bounds)| format!("{partition}:{}", bounds.end))).join(",");
        let ends = if ends.is_empty() { "0:0" } else { &ends };
        reasons.truncate(3);
        reasons.push(format!("The partitions now end at {ends}. {}", self.spec.request.remedy));
        TaskError::Fatal(format!("its state cannot be built whole, since {gap}\n{}", reasons.join("\n")))
    }
}

async fn restore_entries(guest: &mut TransformGuest, mut saved: SavedState, file: &str) -> Result<Bookmark, TaskError> {
    let unreadable = |error| TaskError::Fatal(format!("cannot read {file}: {error}"));
    while let Some(entry) = saved.next_entry().await.map_err(unreadable)? {
        if entry.is_empty() {
            continue;
        }
        match guest.restore(&entry).await {
            Err(Fault::Plugin(error)) => return Err(TaskError::Fatal(format!("cannot restore {file}: {error}"))),
            result => result?,
        }
    }
    tracing::info!("restored the state in {file}");
    Ok(saved.bookmark)
}
