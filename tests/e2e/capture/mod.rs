//! What the capture connectors share, tested on each database.

mod incremental;
mod masks;
mod parallel;
mod round_trip;
mod snapshots;
