//! Decides when a partition's objects are closed.

use std::rc::Rc;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::model::calendar::DAY_MS;
use ferrule_sdk::prelude::*;

use super::files::FileSet;
use super::partitioner::Partitioner;
use super::prepared::Prepared;
use super::writer::MAX_OPEN_FILES;

pub struct Rotation {
    pub records: u64,
    files: usize,
    interval_ms: Option<i64>,
    schedule_ms: Option<i64>,
    at_new_schema: bool,
}

impl Rotation {
    pub fn new(config: &Config) -> Self {
        let positive = |key| config.get::<i64>(key).ok().filter(|number| *number > 0);
        Self {
            records: positive("flush.size").unwrap_or(1) as u64,
            files: positive("partitioner.max.open.files").map_or(MAX_OPEN_FILES, |files| files as usize),
            interval_ms: positive("rotate.interval.ms"),
            schedule_ms: positive("rotate.schedule.interval.ms"),
            at_new_schema: config.is("schema.compatibility", "none"),
        }
    }

    pub fn is_due_before(&self, set: &FileSet, next: &Prepared) -> bool {
        let layout = next.parts[0].as_ref().map(|(layout, _)| layout);
        let span = next.time.zip(set.first_time).map(|(time, first)| time.saturating_sub(first));
        set.records >= self.records
            || self.interval_ms.zip(span).is_some_and(|(interval, span)| span >= interval)
            || self.at_new_schema
                && layout.zip(set.value_layout.as_ref()).is_some_and(|(new, old)| !Rc::ptr_eq(new, old))
            || set.files.len() >= self.files
                && next.parts.iter().flatten().any(|(layout, _)| !set.has_file(&next.folder, layout))
    }

    pub fn closing_time(&self, now_ms: i64, partitioner: &Partitioner) -> Option<i64> {
        let of_day = partitioner.local_ms(now_ms)?.rem_euclid(DAY_MS);
        let scheduled = self.schedule_ms.map(|interval| (interval - of_day % interval).min(DAY_MS - of_day));
        let elapsed = self.interval_ms.filter(|_| partitioner.uses_wall_clock());
        Some(now_ms.saturating_add(scheduled.into_iter().chain(elapsed).min()?))
    }
}
