//! What the writers and the readers of Debezium's change events share: capture connectors, sinks and transforms.

mod change;
pub mod extra_micros;
pub mod former_names;
pub mod initial_value;
pub mod names;
pub mod offsets;
mod placeholder;
mod values;
mod version;

pub use change::{Action, Moment, RowChange, is_envelope, is_wrapped, members, row};
pub use offsets::{has_tables_left, is_in_snapshot, offset_number};
pub use placeholder::Placeholder;
pub use values::{INFINITE_DAYS, logical, optional, put, put_struct, random_uuid};
pub use version::is_before;
