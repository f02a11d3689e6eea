//! Loads plugins, and runs them within their limits and grants.
//!
//! From the top down: `catalog` finds plugins, `guests` calls their exports, `sandbox` holds one instance, `runtime`
//! links components, `host_state` wires the `imports` together, and `grants` says what those may reach.

mod bindings;
mod catalog;
mod compiler;
mod engine_config;
mod environment;
mod epoch;
mod fault;
mod grants;
mod guests;
mod host_state;
mod imports;
mod interrupt;
mod limits;
mod memory;
mod resources;
mod runtime;
mod sandbox;
mod usage;

pub use catalog::{Catalog, FileReport, Plugin, Version, VersionRange};
pub use compiler::{Bundled, CacheDirs};
pub use environment::{Environment, Limits, Log, PositionReader};
pub use fault::Fault;
pub use ferrule_odbc::Drivers as OdbcDrivers;
pub use grants::{Grants, HostPattern, Policy};
pub use guests::{
    Converted, ConverterGuest, Instance, Leftover, Polled, RowCheckerGuest, RowReaderGuest, RowSample, SinkGuest,
    SourceGuest, TransformGuest, Transformed,
};
pub use imports::deliveries::{Deliveries, Delivery};
pub use imports::schema_registry::{SchemaQuery, SchemaRegistry};
pub use imports::scratch::ScratchSpace;
pub use imports::sink_control::{FlushReason, SinkControl};
pub use imports::subscription::Subscription;
pub use interrupt::Interrupt;
pub use limits::thread_cpu_time;
pub use memory::{release_after_bursts, release_free_memory};
pub use usage::Usage;
