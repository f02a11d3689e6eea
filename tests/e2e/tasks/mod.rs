//! The source and sink loops, and what they deliver after a crash.

mod crashes;
mod files;
mod ownership;
pub mod sink_loop;
mod source_loop;
mod sync_order;
