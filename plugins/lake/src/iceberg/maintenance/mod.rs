//! Keeps a table quick to read and small, between the commits of its records.

mod compaction;
mod expiry;
mod selection;

use std::cell::Cell;

use ferrule_sdk::prelude::*;

use super::commit::{Committer, Target};
use super::layout::Layout;

/// Does one round, and returns whether there may be more to do. It gives up soon after `must_stop` is set.
/// `is_quiet` says that the table has got no records for a while.
pub async fn maintain(
    committer: &mut Committer,
    layout: &Layout,
    is_quiet: bool,
    must_stop: &Cell<bool>,
) -> Result<bool> {
    let context = committer.context.clone();
    let table = context.catalog.load_existing(&committer.name).await?;
    let target = Target { table: &table, settings: &context.settings };
    // With several tasks, the one that has committed last does the work.
    if table.metadata.head(target.branch()).map(|head| head.snapshot_id) != committer.last_snapshot_id {
        return Ok(false);
    }
    Ok(expiry::expire(&context.catalog, target, must_stop).await?
        || compaction::compact(committer, target, layout, is_quiet, must_stop).await?)
}
