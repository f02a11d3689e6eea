//! The exports of a converter.

use super::convert::{Pairs, WitResult, convert_all, receive, send};
use super::registry::{Component, Kind, Plugins, unknown_class};
use super::tasks::{ConverterTask, Slot, with_task};
use crate::RecordPart;
use crate::bindings::exports::converter;
use crate::bindings::imports::records;

ferrule_model::mirror!(enum RecordPart, converter::RecordPart { Key Value });

thread_local!(static CONVERTER: Slot<dyn ConverterTask> = Slot::default());

impl<P: Plugins> converter::Guest for Component<P> {
    fn describe() -> Vec<converter::ConverterDescription> {
        let descriptions = P::ENTRIES.iter().filter_map(|entry| {
            let Kind::Converter { uses_registry, .. } = entry.kind else { return None };
            Some(converter::ConverterDescription {
                class: entry.class.into(),
                version: entry.version.into(),
                keys: convert_all((entry.keys)()),
                uses_registry,
            })
        });
        descriptions.collect()
    }

    fn start(class: String, config: Pairs, part: converter::RecordPart) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Kind::Converter { start, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        CONVERTER.set(Some(start(&entry.config(config)?, part.into())?));
        Ok(())
    }

    fn to_topic(batch: records::Batch) -> WitResult<converter::Converted> {
        let input = receive(batch)?;
        let (batch, rejections) = with_task(&CONVERTER, |converter| converter.write(&input))?;
        Ok(converter::Converted { batch: send(batch), rejections: convert_all(rejections) })
    }

    fn from_topic(batch: records::Batch) -> WitResult<converter::Converted> {
        let input = receive(batch)?;
        let (batch, rejections) = with_task(&CONVERTER, |converter| converter.read(&input))?;
        Ok(converter::Converted { batch: send(batch), rejections: convert_all(rejections) })
    }
}
