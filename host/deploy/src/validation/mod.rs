//! The checks of a connector's config that need no running plugin.

mod admission;
mod connector;
mod ineffective;
mod pipeline;
mod report;

pub use admission::admit;
pub use connector::{check_connector, check_missing_version};
pub use ineffective::{ineffective_keys, ineffective_protections, unlisted_aliases, unlisted_transforms};
pub use pipeline::check_pipeline;
pub use report::{Validation, ValidationEntry};
