//! Reading topics outside any consumer group.

mod browse;
mod extent;
mod log;
mod tail;
mod times;

pub use browse::browse;
pub use extent::extent;
pub use log::Log;
pub use tail::KafkaTail;
pub use times::back_to;
