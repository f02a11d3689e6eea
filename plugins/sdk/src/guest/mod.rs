//! Serves the component's exports from the plugins that `export!` named.

use std::cell::RefCell;
use std::marker::PhantomData;

use ferrule_model::config::{Config, Key, Problem, Settings};
use ferrule_model::plugin::{
    Description, HandBackPlan, OffsetChanges, Offsets, Origins, PluginKind, Rejection, TopicPartition,
    TransactionSupport,
};
use ferrule_model::{Batch, Error, wire};

use self::bindings::exports::ferrule::plugin as exports;
use self::bindings::ferrule::plugin as imports;
use self::exports::{handover, plugin, reader, side_input, signals, sink, source, transactions, transform};
use self::imports::{config, records, runtime, types};
use crate::source::{Running, parse};
use crate::transform::Transformed;
use crate::{OffsetChange, Plugin, Reader, Result, SideInput, Sink, SinkBatch, Source, SourceBatch, Transform};

pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "bundle",
        pub_export_macro: true,
        export_macro_name: "export_bundle",
    });
}

ferrule_model::mirror_contract!(imports, exports);

type WitResult<T> = std::result::Result<T, types::Error>;
type Pairs = Vec<(String, String)>;

pub trait Plugins {
    const ENTRIES: &[Entry];
}

/// One plugin, with its type erased.
pub struct Entry {
    class: &'static str,
    version: &'static str,
    keys: fn() -> Vec<Key>,
    validate: fn(&Config) -> Vec<Problem>,
    differences: Differences,
    hand_back: fn(&Config) -> Result<HandBackPlan>,
    role: Role,
}

type Differences = fn(&Config, Option<&str>) -> Result<Vec<String>>;
type Split = fn(Settings, u32) -> Result<Vec<Settings>>;

enum Role {
    Source {
        split: Split,
        start: fn(Settings) -> Result<Task>,
        start_reader: fn(&Config) -> Result<Box<dyn Reader>>,
        alter: fn(&Config, &[OffsetChange]) -> Result<bool>,
        support: fn(&Config) -> TransactionSupport,
    },
    Sink {
        split: Split,
        start: fn(&Config, &str) -> Result<Task>,
        alter: fn(&Config, &OffsetChanges) -> Result<bool>,
    },
    Transform {
        start: fn(&Config) -> Result<Task>,
    },
}

const fn entry<P: Plugin>(role: Role) -> Entry {
    Entry {
        class: P::CLASS,
        version: P::VERSION,
        keys: P::keys,
        validate: P::validate,
        differences: P::differences,
        hand_back: P::hand_back,
        role,
    }
}

pub const fn source<S: Source>() -> Entry {
    let start = |settings| Ok(Task::Source(Box::new(Running::<S>::start(settings)?)));
    entry::<S>(Role::Source {
        split: S::task_configs,
        start,
        start_reader: S::start_reader,
        alter: S::alter_offsets,
        support: S::transaction_support,
    })
}

pub const fn sink<S: Sink>() -> Entry {
    let start = |config: &Config, group: &str| Ok(Task::Sink(Box::new(S::start(config, group)?)));
    entry::<S>(Role::Sink { split: S::task_configs, start, alter: S::alter_offsets })
}

pub const fn transform<T: Transform>() -> Entry {
    entry::<T>(Role::Transform { start: |config| Ok(Task::Transform(Box::new(T::start(config)?))) })
}

impl Entry {
    fn config(&self, settings: Pairs) -> Result<Config> {
        Config::new(&(self.keys)(), settings.into_iter().collect())
    }
}

trait SourceTask {
    fn poll(&mut self, out: &mut SourceBatch) -> Result<()>;
    fn durable(&mut self, partition: &str, offset: &str) -> Result<()>;
    fn signal(&mut self, signal: &str) -> Result<()>;
    fn keep_alive(&mut self) -> Result<()>;
    fn stop(self: Box<Self>);
}

impl<S: Source> SourceTask for Running<S> {
    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        Running::poll(self, out)
    }
    fn durable(&mut self, partition: &str, offset: &str) -> Result<()> {
        self.source.durable(&parse(partition)?, &parse(offset)?)
    }
    fn keep_alive(&mut self) -> Result<()> {
        self.source.keep_alive()
    }
    fn signal(&mut self, signal: &str) -> Result<()> {
        self.source.signal(&parse(signal)?)
    }
    fn stop(self: Box<Self>) {
        self.source.stop();
    }
}

trait SinkTask {
    fn keeps_positions(&self) -> bool;
    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets>;
    fn put(&mut self, batch: Batch, origins: Origins) -> Result<Vec<Rejection>>;
    fn flush(&mut self, current: Offsets) -> Result<Offsets>;
    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()>;
    fn keep_alive(&mut self) -> Result<()>;
    fn stop(self: Box<Self>);
}

impl<S: Sink> SinkTask for S {
    fn keeps_positions(&self) -> bool {
        Sink::keeps_positions(self)
    }

    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        Sink::open(self, partitions)
    }
    fn put(&mut self, batch: Batch, origins: Origins) -> Result<Vec<Rejection>> {
        SinkBatch::put_into(self, batch, origins)
    }
    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Sink::flush(self, current)
    }
    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        Sink::close(self, partitions)
    }
    fn keep_alive(&mut self) -> Result<()> {
        Sink::keep_alive(self)
    }
    fn stop(self: Box<Self>) {
        Sink::stop(*self);
    }
}

trait TransformTask {
    fn apply(&mut self, batch: &Batch) -> Result<Transformed>;
    fn side_input(&mut self) -> Option<&mut dyn SideInput>;
}

impl<T: Transform> TransformTask for T {
    fn apply(&mut self, batch: &Batch) -> Result<Transformed> {
        crate::transform::apply(self, batch)
    }
    fn side_input(&mut self) -> Option<&mut dyn SideInput> {
        Transform::side_input(self)
    }
}

#[derive(Default)]
enum Task {
    #[default]
    None,
    Source(Box<dyn SourceTask>),
    Reader(Box<dyn Reader>),
    Sink(Box<dyn SinkTask>),
    Transform(Box<dyn TransformTask>),
}

thread_local! {
    static TASK: RefCell<Task> = RefCell::default();
    static SENDER: RefCell<wire::Sender> = RefCell::default();
    static RECEIVER: RefCell<wire::Receiver> = RefCell::default();
}

/// Runs `$call` with the started task, which must be of the given kind.
macro_rules! with_task {
    ($kind:ident($task:ident) => $call:expr) => {
        TASK.with_borrow_mut(|task| match task {
            Task::$kind($task) => $call,
            _ => Err(Error::fatal("no such task was started")),
        })
    };
}

fn send(batch: Batch) -> records::Batch {
    SENDER.with_borrow_mut(|sender| sender.send(batch)).into()
}

fn receive(batch: records::Batch) -> Result<Batch> {
    RECEIVER.with_borrow_mut(|receiver| receiver.receive(batch.into())).map_err(Error::fatal)
}

fn each_into<A: Into<B>, B, C: FromIterator<B>>(items: impl IntoIterator<Item = A>) -> C {
    items.into_iter().map(Into::into).collect()
}

fn unknown(class: &str) -> types::Error {
    Error::fatal(format!("this component holds no such plugin as {class}")).into()
}

pub struct Component<P>(PhantomData<P>);

impl<P: Plugins> Component<P> {
    /// Every instance's first call comes through here, `describe` aside.
    fn entry(class: &str) -> WitResult<&'static Entry> {
        std::panic::set_hook(Box::new(|panic| runtime::panicked(&panic.to_string())));
        P::ENTRIES.iter().find(|entry| entry.class == class).ok_or_else(|| unknown(class))
    }
}

impl<P: Plugins> plugin::Guest for Component<P> {
    fn describe() -> Vec<plugin::Description> {
        each_into(P::ENTRIES.iter().map(|entry| Description {
            class: entry.class.into(),
            kind: match entry.role {
                Role::Source { .. } => PluginKind::Source,
                Role::Sink { .. } => PluginKind::Sink,
                Role::Transform { .. } => PluginKind::Transform,
            },
            version: entry.version.into(),
            keys: (entry.keys)(),
        }))
    }

    fn validate(class: String, config: Pairs) -> Vec<config::Problem> {
        let problems = Self::entry(&class).map_err(Error::from).and_then(|entry| {
            let config = entry.config(config)?;
            Ok((entry.validate)(&config))
        });
        each_into(problems.unwrap_or_else(|error| vec![Problem::new("connector.class", error.message)]))
    }

    fn task_configs(class: String, config: Pairs, max_tasks: u32) -> WitResult<Vec<Pairs>> {
        let (Role::Source { split, .. } | Role::Sink { split, .. }) = Self::entry(&class)?.role else {
            return Err(unknown(&class));
        };
        Ok(split(config.into_iter().collect(), max_tasks)?.into_iter().map(Vec::from_iter).collect())
    }
}

impl<P: Plugins> source::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let Role::Source { start, .. } = Self::entry(&class)?.role else { return Err(unknown(&class)) };
        TASK.set(start(config.into_iter().collect())?);
        Ok(())
    }

    fn poll(max_records: u32) -> WitResult<source::Polled> {
        let mut out = SourceBatch::new(max_records);
        with_task!(Source(task) => task.poll(&mut out))?;
        Ok(source::Polled { batch: send(out.batch), checkpoints: each_into(out.checkpoints) })
    }

    fn durable(offsets: Vec<source::PartitionOffset>) -> WitResult<()> {
        Ok(with_task!(Source(task) => offsets.iter().try_for_each(|at| task.durable(&at.partition, &at.offset)))?)
    }

    fn keep_alive() -> WitResult<()> {
        Ok(with_task!(Source(task) => task.keep_alive())?)
    }

    fn stop() {
        if let Task::Source(task) = TASK.take() {
            task.stop();
        }
    }

    fn alter_offsets(class: String, config: Pairs, changes: Vec<source::OffsetChange>) -> WitResult<bool> {
        let entry = Self::entry(&class)?;
        let Role::Source { alter, .. } = entry.role else { return Err(unknown(&class)) };
        let parse = |json: Option<String>| json.as_deref().map(parse).transpose();
        let changes = (changes.into_iter())
            .map(|change| Ok(OffsetChange { partition: parse(change.partition)?, offset: parse(change.offset)? }));
        Ok(alter(&entry.config(config)?, &changes.collect::<Result<Vec<_>>>()?)?)
    }
}

impl<P: Plugins> reader::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Role::Source { start_reader, .. } = entry.role else { return Err(unknown(&class)) };
        TASK.set(Task::Reader(start_reader(&entry.config(config)?)?));
        Ok(())
    }

    fn read(order: Vec<u8>, max_records: u32) -> WitResult<(records::Batch, Vec<u8>)> {
        let mut out = SourceBatch::new(max_records);
        let note = with_task!(Reader(reader) => reader.read(&order, &mut out))?;
        if !out.checkpoints.is_empty() {
            return Err(Error::fatal("a reader made a checkpoint, which only its task may").into());
        }
        Ok((send(out.batch), note))
    }
}

impl<P: Plugins> signals::Guest for Component<P> {
    fn signal(signal: String) -> WitResult<()> {
        Ok(with_task!(Source(task) => task.signal(&signal))?)
    }
}

impl<P: Plugins> transactions::Guest for Component<P> {
    fn supported(class: String, config: Pairs) -> WitResult<transactions::Support> {
        let entry = Self::entry(&class)?;
        let Role::Source { support, .. } = entry.role else { return Err(unknown(&class)) };
        Ok(support(&entry.config(config)?).into())
    }
}

impl<P: Plugins> handover::Guest for Component<P> {
    fn differences(class: String, config: Pairs, version: Option<String>) -> WitResult<Vec<String>> {
        let entry = Self::entry(&class)?;
        Ok((entry.differences)(&entry.config(config)?, version.as_deref())?)
    }

    fn hand_back(class: String, config: Pairs) -> WitResult<handover::HandBackPlan> {
        let entry = Self::entry(&class)?;
        Ok((entry.hand_back)(&entry.config(config)?)?.into())
    }
}

impl<P: Plugins> sink::Guest for Component<P> {
    fn start(class: String, config: Pairs, group: String) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Role::Sink { start, .. } = entry.role else { return Err(unknown(&class)) };
        TASK.set(start(&entry.config(config)?, &group)?);
        Ok(())
    }

    fn keeps_positions() -> bool {
        TASK.with_borrow(|task| matches!(task, Task::Sink(task) if task.keeps_positions()))
    }

    fn open(partitions: Vec<sink::TopicPartition>) -> WitResult<Vec<sink::PartitionOffset>> {
        let partitions: Vec<_> = each_into(partitions);
        Ok(each_into(with_task!(Sink(task) => task.open(&partitions))?))
    }

    fn put(batch: records::Batch, origins: sink::Origins) -> WitResult<Vec<records::Rejection>> {
        let batch = receive(batch)?;
        Ok(each_into(with_task!(Sink(task) => task.put(batch, origins.into()))?))
    }

    fn flush(current: Vec<sink::PartitionOffset>) -> WitResult<Vec<sink::PartitionOffset>> {
        Ok(each_into(with_task!(Sink(task) => task.flush(each_into(current)))?))
    }

    fn close(partitions: Vec<sink::TopicPartition>) -> WitResult<()> {
        let partitions: Vec<_> = each_into(partitions);
        Ok(with_task!(Sink(task) => task.close(&partitions))?)
    }

    fn keep_alive() -> WitResult<()> {
        Ok(with_task!(Sink(task) => task.keep_alive())?)
    }

    fn stop() {
        if let Task::Sink(task) = TASK.take() {
            task.stop();
        }
    }

    fn alter_offsets(class: String, config: Pairs, changes: Vec<sink::OffsetChange>) -> WitResult<bool> {
        let entry = Self::entry(&class)?;
        let Role::Sink { alter, .. } = entry.role else { return Err(unknown(&class)) };
        let changes = (changes.into_iter())
            .map(|sink::OffsetChange { topic, partition, offset }| (TopicPartition { topic, partition }, offset));
        Ok(alter(&entry.config(config)?, &changes.collect())?)
    }
}

impl<P: Plugins> transform::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Role::Transform { start } = entry.role else { return Err(unknown(&class)) };
        TASK.set(start(&entry.config(config)?)?);
        Ok(())
    }

    fn apply(batch: records::Batch) -> WitResult<transform::Transformed> {
        let input = receive(batch)?;
        let Transformed { batch, inputs, rejections } = with_task!(Transform(task) => task.apply(&input))?;
        Ok(transform::Transformed { batch: send(batch), inputs, rejections: each_into(rejections) })
    }
}

fn with_side_input<T>(call: impl FnOnce(&mut dyn SideInput) -> Result<T>) -> Result<T> {
    with_task!(Transform(task) => call(task.side_input().ok_or_else(|| Error::fatal("it has no side input"))?))
}

impl<P: Plugins> side_input::Guest for Component<P> {
    fn request() -> Option<side_input::SideRequest> {
        with_side_input(|side| Ok(side.request().into())).ok()
    }

    fn restore(entry: Vec<u8>) -> WitResult<()> {
        Ok(with_side_input(|side| side.restore(&entry))?)
    }

    fn put(batch: records::Batch, offsets: Vec<i64>) -> WitResult<side_input::Saved> {
        Ok(with_side_input(|side| side.put(&receive(batch)?, &offsets))?.into())
    }

    fn dump(part: u32) -> Option<Vec<u8>> {
        with_side_input(|side| Ok(side.dump(part))).ok()?
    }

    fn waits_for(offsets: Vec<String>) -> Option<String> {
        let offsets = offsets.iter().map(|offset| parse(offset)).collect::<Result<Vec<_>>>();
        with_side_input(|side| Ok(side.waits_for(&offsets?))).unwrap_or_else(|error| Some(error.message))
    }

    fn caught_up() -> WitResult<side_input::Saved> {
        Ok(with_side_input(|side| side.caught_up())?.into())
    }
}
