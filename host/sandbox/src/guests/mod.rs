//! Typed calls into a plugin's exports. Everything that a guest returns is checked here.

mod convert;
mod converter;
mod instance;
mod reader;
mod row_checker;
mod row_reader;
mod sink;
mod source;
mod transform;

pub use converter::{Converted, ConverterGuest};
pub use instance::{Instance, Leftover};
pub use row_checker::RowCheckerGuest;
pub use row_reader::{RowReaderGuest, RowSample};
pub use sink::SinkGuest;
pub use source::{Polled, SourceGuest};
pub use transform::{TransformGuest, Transformed};
