//! Typed calls into a plugin's exports. Everything that a guest returns is checked here.

mod convert;
mod instance;
mod reader;
mod sink;
mod source;
mod transform;

pub use instance::{Instance, Leftover};
pub use sink::SinkGuest;
pub use source::{Polled, SourceGuest};
pub use transform::{TransformGuest, Transformed};
