//! A partition's files: their format, appending, reading, and recovery after a crash.

mod cursor;
mod disk_usage;
pub mod frame;
pub mod log;
mod partition;
mod writers;

pub use cursor::Cursor;
pub use disk_usage::DiskUsage;
pub use log::Log;
pub use partition::Partition;
pub use writers::Writers;
