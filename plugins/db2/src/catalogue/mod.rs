//! What Capture's control tables say, and whether a table's registration is fit for use.

mod checks;
mod pruning;
mod register;

pub use checks::{check_columns, has_old_values, missing_data, not_followed};
pub use pruning::Pruning;
pub use register::{Register, Registration};
