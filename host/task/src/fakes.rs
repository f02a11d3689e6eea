//! Everything around a task, in memory, for testing its loops with no broker and no WebAssembly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_config::{ConfigFile, ConnectorConfig, Level, Loggers, WorkerConfig, WorkerError};
use ferrule_deploy::{DeployHost, Deployer};
use ferrule_model::Batch;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{OffsetChanges, Offsets, Rejection};
use ferrule_sandbox::{Catalog, PositionReader};
use ferrule_store::{DeadLetterPartition, Note};
use ferrule_topics::{
    Client, Consumer, Event, Extent, LagGauge, NewTopic, OnRejection, Page, Producer, Receipt, Selection, Subscription,
    Tail, TopicIds, Topics, TopicsError, Unread,
};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::checkpoints::PositionUpdates;
use crate::context::Context;
use crate::error::TaskError;
use crate::host::{Environment, OffsetStore, OffsetWriter, OtherConnector, TaskHost, TransactionStarter, Transactions};
use crate::status::{Command, Status};

type Result<T, E = TopicsError> = std::result::Result<T, E>;

const TIMEOUT: Duration = Duration::from_secs(30);

/// What outlives a task's run. A test sets the first group of members, and checks the others.
#[derive(Default)]
pub struct Outside {
    pub is_exactly_once: bool,
    pub holds_acknowledgements: bool,
    pub rejected_value: Option<&'static str>,
    pub may_have_moved: bool,
    pub consumer_events: VecDeque<Event>,
    pub put_error: Option<ferrule_model::Error>,
    /// A flush reports nothing past this offset as durable.
    pub flush_limit: Option<i64>,

    pub ownership_checks: usize,
    pub sent: usize,
    /// The values that a consumer of a source's topic can read.
    pub topic: Vec<String>,
    pub dead_letters: Vec<String>,
    /// Each offset that a source has stored, with how many records its topic had by then.
    pub stored: Vec<(usize, usize)>,
    /// The last offset that a source's plugin was told is durable.
    pub told: Option<usize>,
    pub failed_puts: usize,
    pub written: Vec<String>,
    pub flushes: usize,
    pub closed: usize,
    pub is_consumer_paused: bool,
    pub committed: Offsets,
}

impl Outside {
    pub fn stored_offset(&self) -> Option<usize> {
        self.stored.last().map(|(offset, _)| *offset)
    }

    fn store(&mut self, updates: &PositionUpdates) {
        for update in updates.values() {
            self.stored.push((parse_offset(&update.offset), self.topic.len()));
        }
    }
}

/// The fake source's offset is the number of its next record.
pub fn parse_offset(json: &str) -> usize {
    serde_json::from_str::<serde_json::Value>(json).unwrap()["next"].as_u64().unwrap() as usize
}

pub fn values(batch: &Batch) -> Vec<String> {
    batch.iter().map(|record| String::from_utf8_lossy(record.value().bytes).into()).collect()
}

#[derive(Clone, Default)]
pub struct Fake(watch::Sender<Outside>);

impl Fake {
    pub fn get(&self) -> watch::Ref<'_, Outside> {
        self.0.borrow()
    }

    pub fn set(&self, change: impl FnOnce(&mut Outside)) {
        self.0.send_modify(change);
    }

    async fn wait_for_ever(&self, condition: impl Fn(&Outside) -> bool) {
        self.0.subscribe().wait_for(condition).await.unwrap();
    }

    pub async fn wait_for(&self, condition: impl Fn(&Outside) -> bool) {
        tokio::time::timeout(TIMEOUT, self.wait_for_ever(condition)).await.expect("the condition never held");
    }

    /// Makes a task whose converters pass strings through, and that commits a sink's offsets after every batch.
    pub async fn context(&self, settings: &[(&str, &str)], fail_point: Option<&str>) -> Arc<Context> {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("worker.properties");
        let properties = "key.converter=StringConverter\nvalue.converter=StringConverter\noffset.flush.interval.ms=0";
        std::fs::write(&file, properties).unwrap();
        let config =
            Arc::new(WorkerConfig::load(Some(&ConfigFile::read(&file).unwrap()), &Default::default(), &[]).unwrap());
        let catalog = Catalog::start(&[], Vec::new(), folder.path().join("cache").into()).unwrap();
        let deployer = Deployer::new(config.clone(), catalog, Arc::default(), Loggers::new(Level::Off).into());
        let settings =
            settings.iter().chain(&[("name", "test")]).map(|(key, value)| (key.to_string(), value.to_string()));
        let (pipeline, _) =
            deployer.pipeline_for_preview(&ConnectorConfig::from_iter(settings).into(), self).await.unwrap();
        let fake = Arc::new(self.clone());
        let env = Environment { config, topics: fake.clone(), offsets_stored: watch::Sender::default(), host: fake };
        let mut context = Context::new(env, pipeline.into(), 0, Command::Run, Status::default());
        context.fail_point.armed = fail_point.map(Into::into);
        context.into()
    }
}

/// One run of a source or sink loop.
pub struct Run {
    pub context: Arc<Context>,
    pub running: JoinHandle<Result<(), TaskError>>,
}

impl Run {
    pub async fn end(self) -> Result<(), TaskError> {
        tokio::time::timeout(TIMEOUT, self.running).await.expect("the run never ended").unwrap()
    }

    pub async fn stop(self) {
        self.context.command.send_replace(Command::Stop);
        self.end().await.unwrap();
    }

    /// Ends the run as a crash would, with no chance to finish anything.
    pub async fn kill_at_fail_point(self) {
        let reached = self.context.fail_point.reached.cancelled();
        tokio::time::timeout(TIMEOUT, reached).await.expect("the fail point was never reached");
        self.running.abort();
        assert!(self.running.await.unwrap_err().is_cancelled());
    }
}

impl DeployHost for Fake {
    fn positions(&self, _: &str, _: &Settings) -> Arc<dyn PositionReader> {
        unreachable!("only a real plugin reads positions")
    }
}

#[async_trait]
impl TaskHost for Fake {
    fn positions(&self) -> Arc<dyn PositionReader> {
        unreachable!("only a real plugin reads positions")
    }

    fn offset_writer(&self) -> OffsetWriter {
        let writer = Box::new(self.clone());
        if self.get().is_exactly_once { OffsetWriter::ExactlyOnce(writer) } else { OffsetWriter::AtLeastOnce(writer) }
    }

    fn may_have_moved(&self) -> bool {
        self.set(|outside| outside.ownership_checks += 1);
        self.get().may_have_moved
    }

    fn status_changed(&self) {}

    fn topics_used(&self, _: &str, _: usize, _: &[String]) {}

    async fn note_dead_letters(&self, _: DeadLetterPartition, _: i64, _: Vec<Note>) -> Result<usize, WorkerError> {
        Ok(0)
    }

    async fn find_connector(&self, _: &str) -> Result<Option<OtherConnector>, WorkerError> {
        Ok(None)
    }
}

#[async_trait]
impl OffsetStore for Fake {
    async fn store(&mut self, updates: &PositionUpdates) -> Result<(), TaskError> {
        self.set(|outside| outside.store(updates));
        Ok(())
    }
}

/// Records reach their topic when they are acknowledged.
#[async_trait]
impl Producer for Fake {
    async fn send(&mut self, batch: &Batch, _: OnRejection) -> Result<(Receipt, Vec<Rejection>)> {
        let mut values = values(batch);
        let is_for_dead_letters = batch.record(0).topic() == "dead";
        let rejected_value = self.get().rejected_value.filter(|_| !is_for_dead_letters);
        let rejected = values.iter().position(|value| Some(value.as_str()) == rejected_value);
        values.truncate(rejected.unwrap_or(usize::MAX));
        self.set(|outside| outside.sent += values.len());
        let fake = self.clone();
        let receipt = async move {
            fake.wait_for_ever(|outside| !outside.holds_acknowledgements).await;
            let places = vec![(0, 0); values.len()];
            fake.set(|outside| {
                if is_for_dead_letters { outside.dead_letters.extend(values) } else { outside.topic.extend(values) }
            });
            Ok(places)
        };
        let rejection = rejected.map(|index| Rejection { index: index as u32, message: "too large".into() });
        Ok((receipt.boxed(), Vec::from_iter(rejection)))
    }
}

/// Records reach their topic when their transaction is committed.
struct FakeTransactions {
    fake: Fake,
    uncommitted: Vec<String>,
}

#[async_trait]
impl TransactionStarter for Fake {
    async fn start(self: Box<Self>, _: Client, _: Duration) -> Result<Box<dyn Transactions>> {
        Ok(Box::new(FakeTransactions { fake: *self, uncommitted: Vec::new() }))
    }
}

#[async_trait]
impl Producer for FakeTransactions {
    async fn send(&mut self, batch: &Batch, _: OnRejection) -> Result<(Receipt, Vec<Rejection>)> {
        self.uncommitted.extend(values(batch));
        Ok((async { Ok(Vec::new()) }.boxed(), Vec::new()))
    }
}

#[async_trait]
impl Transactions for FakeTransactions {
    async fn commit(&mut self, updates: &PositionUpdates) -> Result<()> {
        self.fake.set(|outside| {
            outside.topic.append(&mut self.uncommitted);
            outside.store(updates);
        });
        Ok(())
    }

    async fn abort(&mut self) -> Result<()> {
        self.uncommitted.clear();
        Ok(())
    }
}

#[async_trait]
impl Consumer for Fake {
    async fn next(&mut self) -> Result<Event> {
        self.wait_for_ever(|outside| !outside.consumer_events.is_empty()).await;
        let mut event = None;
        self.set(|outside| event = outside.consumer_events.pop_front());
        Ok(event.unwrap())
    }

    fn topic_id(&self, _: &str) -> Option<String> {
        None
    }

    fn partition_counts(&self) -> std::collections::BTreeMap<String, u32> {
        Default::default()
    }

    async fn assign(&mut self, _: &Offsets) -> Result<()> {
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        Ok(())
    }

    async fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.set(|outside| outside.is_consumer_paused = paused);
        Ok(())
    }

    async fn commit(&mut self, offsets: &Offsets) -> Result<()> {
        self.set(|outside| outside.committed.extend(offsets.clone()));
        Ok(())
    }

    fn lag_gauge(&self) -> Arc<dyn LagGauge> {
        Arc::new(self.clone())
    }

    async fn close(self: Box<Self>) {}
}

#[async_trait]
impl LagGauge for Fake {
    async fn unread(&self, _: OffsetChanges) -> Result<Unread> {
        Ok(Unread::new())
    }
}

/// The loops make only the first five of these calls.
#[async_trait]
#[rustfmt::skip]
impl Topics for Fake {
    fn producer(&self, _: Client) -> Result<Box<dyn Producer>> { Ok(Box::new(self.clone())) }
    fn dead_letter_producer(&self, _: Client) -> Result<Box<dyn Producer>> { Ok(Box::new(self.clone())) }
    async fn check_login(&self, _: Client) -> Result<()> { Ok(()) }
    async fn create_topic(&self, _: Client, _: NewTopic) -> Result<()> { Ok(()) }
    async fn consumer(&self, _: Client, _: &str, _: Subscription) -> Result<Box<dyn Consumer>> { Ok(Box::new(self.clone())) }
    async fn list(&self) -> Result<Vec<(String, i32)>> { unreachable!() }
    async fn ids(&self, _: Client, _: Vec<String>) -> Result<TopicIds> { unreachable!() }
    async fn browse(&self, _: Client, _: &str, _: Selection) -> Result<Page> { unreachable!() }
    async fn extent(&self, _: Client, _: &str) -> Result<Extent> { unreachable!() }
    async fn tail(&self, _: Client, _: Offsets) -> Result<Box<dyn Tail>> { unreachable!() }
    async fn back_to(&self, _: Client, _: Offsets, _: i64) -> Result<Offsets> { unreachable!() }
    async fn group_offsets(&self, _: Client, _: &str) -> Result<Offsets> { unreachable!() }
    async fn alter_group_offsets(&self, _: Client, _: &str, _: OffsetChanges) -> Result<()> { unreachable!() }
    async fn delete_group(&self, _: Client, _: &str) -> Result<()> { unreachable!() }
}
