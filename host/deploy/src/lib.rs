//! Validates a connector's config, and turns it into a [`Deployment`] that tasks can run.

mod changed_defaults;
mod converters;
mod definitions;
mod deployer;
mod deployment;
mod grants;
mod host;
mod pipeline;
mod plugins;
mod rate_limit;
mod transforms;
mod validation;

pub use converters::{ConverterPlugin, ConverterSpec};
pub use definitions::{Definition, KeyInfo, ShownKey, definition, inspect, load_file};
pub use deployer::Deployer;
pub use deployment::{Deployment, StartFailure, within_call_timeout};
pub use grants::Granted;
pub use host::DeployHost;
pub use pipeline::{Pipeline, Transform};
pub use plugins::{LookupError, PluginInfo, Plugins};
pub use rate_limit::RateLimit;
pub use transforms::{TransformKind, TransformSpec};
pub use validation::{Validation, ValidationEntry};
