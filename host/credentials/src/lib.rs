//! Java's key stores and login settings, for Kafka, Schema Registry and the REST API.
//!
//! Errors name settings and files, and never quote a password or a key.

mod jaas;
mod jks;
mod key_store;
mod settings;
mod store_formats;
pub mod tls;

pub use jaas::Login;
pub use key_store::{Certificates, Identity};
pub use settings::checks_host_name;
pub use store_formats::{identity_as_pem, roots_as_pem};
