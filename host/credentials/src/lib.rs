//! Java's key stores and login settings, for Kafka, Schema Registry and the REST API.
//!
//! Errors name settings and files, and never quote a password or a key.

#![deny(unsafe_code)]

pub mod aws;
pub mod http;
mod jaas;
mod jks;
mod key_store;
mod logins;
mod renewing;
mod settings;
mod shared;
mod store_formats;
pub mod tls;

pub use jaas::Login;
pub use key_store::{Certificates, Identity};
pub use logins::{Exchange, KafkaLogin, LoginError, Reach, TokenClient, TokenSource};
pub use renewing::Renewing;
pub use settings::{checks_host_name, verification};
pub use store_formats::{identity_as_pem, roots_as_pem};
