//! The exports of a transform and of its side input.

use ferrule_model::Error;

use super::convert::{Pairs, WitResult, convert_all, receive, send};
use super::registry::{Component, Kind, Plugins, unknown_class};
use super::tasks::{Slot, TransformTask, with_task};
use crate::bindings::exports::{side_input, transform};
use crate::bindings::imports::records;
use crate::host::parse_json;
use crate::transform::Transformed;
use crate::{Result, SideInput};

thread_local!(static TRANSFORM: Slot<dyn TransformTask> = Slot::default());

impl<P: Plugins> transform::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Kind::Transform { start } = entry.kind else { return Err(unknown_class(&class).into()) };
        TRANSFORM.set(Some(start(&entry.config(config)?)?));
        Ok(())
    }

    fn apply(batch: records::Batch) -> WitResult<transform::Transformed> {
        let input = receive(batch)?;
        let Transformed { batch, inputs, rejections } = with_task(&TRANSFORM, |transform| transform.apply(&input))?;
        Ok(transform::Transformed { batch: send(batch), inputs, rejections: convert_all(rejections) })
    }
}

fn with_side_input<T>(call: impl FnOnce(&mut dyn SideInput) -> Result<T>) -> Result<T> {
    with_task(&TRANSFORM, |transform| call(transform.side_input().ok_or_else(|| Error::fatal("it has no side input"))?))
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
        let offsets = offsets.iter().map(|offset| parse_json(offset)).collect::<Result<Vec<_>>>();
        with_side_input(|side| Ok(side.waits_for(&offsets?))).unwrap_or_else(|error| Some(error.message))
    }

    fn caught_up() -> WitResult<side_input::Saved> {
        Ok(with_side_input(|side| side.caught_up())?.into())
    }
}
