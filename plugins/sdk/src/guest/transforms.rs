//! The exports of a transform and of its side input.

use ferrule_model::{Batch, Error};

use super::exports::{side_input, transform};
use super::{
    Component, Pairs, Plugins, Role, TASK, Task, WitResult, each_into, receive, records, send, unknown, with_task,
};
use crate::source::parse;
use crate::transform::Transformed;
use crate::{Result, SideInput, Transform};

pub(super) trait TransformTask {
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
