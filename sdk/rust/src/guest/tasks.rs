//! Object-safe forms of the plugin traits. The worker picks a plugin by its class, so its type is not known here.

use std::cell::RefCell;
use std::thread::LocalKey;

use ferrule_model::plugin::{Offsets, Origins, Rejection, TopicPartition};
use ferrule_model::{Batch, Error};

use crate::converter::convert_batch;
use crate::host::parse_json;
use crate::source::RunningSource;
use crate::transform::{Transformed, apply_to_batch};
use crate::{Converter, Result, SideInput, Sink, SinkBatch, Source, SourceBatch, Transform};

/// Holds the instance's one task, once it has started.
pub type Slot<T> = RefCell<Option<Box<T>>>;

pub fn with_task<T: ?Sized, R>(slot: &'static LocalKey<Slot<T>>, call: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
    slot.with_borrow_mut(|task| match task {
        Some(task) => call(task),
        None => Err(Error::fatal("no such task was started")),
    })
}

pub trait SourceTask {
    fn poll(&mut self, out: &mut SourceBatch) -> Result<()>;
    fn durable(&mut self, partition: &str, offset: &str) -> Result<()>;
    fn signal(&mut self, signal: &str) -> Result<()>;
    fn keep_alive(&mut self) -> Result<()>;
    fn stop(self: Box<Self>);
}

impl<S: Source> SourceTask for RunningSource<S> {
    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        RunningSource::poll(self, out)
    }
    fn durable(&mut self, partition: &str, offset: &str) -> Result<()> {
        self.source.durable(&parse_json(partition)?, &parse_json(offset)?)
    }
    fn signal(&mut self, signal: &str) -> Result<()> {
        self.source.signal(&parse_json(signal)?)
    }
    fn keep_alive(&mut self) -> Result<()> {
        self.source.keep_alive()
    }
    fn stop(self: Box<Self>) {
        self.source.stop();
    }
}

pub trait SinkTask {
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

pub trait TransformTask {
    fn apply(&mut self, batch: &Batch) -> Result<Transformed>;
    fn side_input(&mut self) -> Option<&mut dyn SideInput>;
}

impl<T: Transform> TransformTask for T {
    fn apply(&mut self, batch: &Batch) -> Result<Transformed> {
        apply_to_batch(self, batch)
    }
    fn side_input(&mut self) -> Option<&mut dyn SideInput> {
        Transform::side_input(self)
    }
}

pub trait ConverterTask {
    fn write(&mut self, batch: &Batch) -> Result<(Batch, Vec<Rejection>)>;
    fn read(&mut self, batch: &Batch) -> Result<(Batch, Vec<Rejection>)>;
}

impl<C: Converter> ConverterTask for C {
    fn write(&mut self, batch: &Batch) -> Result<(Batch, Vec<Rejection>)> {
        convert_batch(self, <C as Converter>::write, batch)
    }
    fn read(&mut self, batch: &Batch) -> Result<(Batch, Vec<Rejection>)> {
        convert_batch(self, <C as Converter>::read, batch)
    }
}
