//! The settings of a Kafka client, which users write under Java's names.

mod last_error;
mod round_trips;
mod security;
mod settings;
mod translation;

pub use last_error::LastError;
pub use round_trips::RoundTrips;
pub use security::{is_security_key, login};
pub use settings::{Client, NativeSettings, Role};
pub use translation::Review;
