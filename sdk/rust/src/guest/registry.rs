//! The table of a component's plugins, which `export!` builds at compile time.

use std::marker::PhantomData;

use ferrule_model::Error;
use ferrule_model::config::{Config, Key, Problem, Settings};
use ferrule_model::plugin::{HandBackPlan, OffsetChanges, TransactionSupport};

use super::convert::Pairs;
use super::tasks::{ConverterTask, SinkTask, SourceTask, TransformTask};
use crate::bindings::imports::runtime;
use crate::plugin::read_config;
use crate::source::RunningSource;
use crate::verification::{RowChecker, RowReader};
use crate::{Converter, Leftover, OffsetChange, Plugin, Reader, RecordPart, Result, Sink, Source, Transform};

pub trait Plugins {
    const ENTRIES: &[Entry];
}

/// The type that implements the generated `Guest` traits.
pub struct Component<P>(PhantomData<P>);

impl<P: Plugins> Component<P> {
    /// Also installs the panic hook, because an instance's first call comes through here unless it is `describe`.
    pub(super) fn entry(class: &str) -> Result<&'static Entry> {
        std::panic::set_hook(Box::new(|panic| runtime::panicked(&panic.to_string())));
        P::ENTRIES.iter().find(|entry| entry.class == class).ok_or_else(|| unknown_class(class))
    }
}

pub fn unknown_class(class: &str) -> Error {
    Error::fatal(format!("this component holds no such plugin as {class}"))
}

/// The associated functions of one plugin.
pub struct Entry {
    pub(super) class: &'static str,
    pub(super) version: &'static str,
    pub(super) keys: fn() -> Vec<Key>,
    read_config: fn(Settings) -> Result<Config>,
    pub(super) validate: fn(&Config) -> Vec<Problem>,
    pub(super) warnings: fn(&Config) -> Vec<Problem>,
    pub(super) differences: Differences,
    pub(super) hand_back: fn(&Config) -> Result<HandBackPlan>,
    pub(super) leftovers: fn(&Config) -> Result<Vec<Leftover>>,
    pub(super) remove_leftovers: fn(&Config, &[Leftover]) -> Result<()>,
    pub(super) kind: Kind,
}

type Differences = fn(&Config, Option<&str>) -> Result<Vec<String>>;
type TaskConfigs = fn(Settings, u32) -> Result<Vec<Settings>>;
type StartIfSupported<T> = fn(&Config) -> Result<Option<Box<T>>>;
type StartSink = fn(&Config, &str) -> Result<Box<dyn SinkTask>>;
type StartConverter = fn(&Config, RecordPart) -> Result<Box<dyn ConverterTask>>;

pub(super) enum Kind {
    Source {
        task_configs: TaskConfigs,
        start: fn(Settings) -> Result<Box<dyn SourceTask>>,
        start_reader: fn(&Config) -> Result<Box<dyn Reader>>,
        start_row_reader: StartIfSupported<dyn RowReader>,
        alter_offsets: fn(&Config, &[OffsetChange]) -> Result<bool>,
        transaction_support: fn(&Config) -> TransactionSupport,
    },
    Sink {
        task_configs: TaskConfigs,
        start: StartSink,
        start_row_checker: StartIfSupported<dyn RowChecker>,
        alter_offsets: fn(&Config, &OffsetChanges) -> Result<bool>,
    },
    Transform {
        start: fn(&Config) -> Result<Box<dyn TransformTask>>,
    },
    Converter {
        uses_registry: bool,
        start: StartConverter,
    },
}

impl Entry {
    const fn new<P: Plugin>(kind: Kind) -> Self {
        Self {
            class: P::CLASS,
            version: P::VERSION,
            keys: P::keys,
            read_config: read_config::<P>,
            validate: P::validate,
            warnings: P::warnings,
            differences: P::differences,
            hand_back: P::hand_back,
            leftovers: P::leftovers,
            remove_leftovers: P::remove_leftovers,
            kind,
        }
    }

    pub(super) fn config(&self, settings: Pairs) -> Result<Config> {
        (self.read_config)(settings.into_iter().collect())
    }
}

pub const fn source<S: Source>() -> Entry {
    Entry::new::<S>(Kind::Source {
        task_configs: S::task_configs,
        start: |settings| Ok(Box::new(RunningSource::<S>::start(settings)?)),
        start_reader: S::start_reader,
        start_row_reader: S::start_row_reader,
        alter_offsets: S::alter_offsets,
        transaction_support: S::transaction_support,
    })
}

pub const fn sink<S: Sink>() -> Entry {
    Entry::new::<S>(Kind::Sink {
        task_configs: S::task_configs,
        start: |config, group| Ok(Box::new(S::start(config, group)?)),
        start_row_checker: S::start_row_checker,
        alter_offsets: S::alter_offsets,
    })
}

pub const fn transform<T: Transform>() -> Entry {
    Entry::new::<T>(Kind::Transform { start: |config| Ok(Box::new(T::start(config)?)) })
}

pub const fn converter<C: Converter>() -> Entry {
    Entry::new::<C>(Kind::Converter {
        uses_registry: C::USES_REGISTRY,
        start: |config, part| Ok(Box::new(C::start(config, part)?)),
    })
}
