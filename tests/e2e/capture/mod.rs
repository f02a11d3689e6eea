//! What the capture connectors share, tested on each database.

mod advice;
mod channels;
mod gauges;
mod incremental;
mod masks;
mod parallel;
mod round_trip;
mod snapshots;
pub mod verification;
mod version_1;
