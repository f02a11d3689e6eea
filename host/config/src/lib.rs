//! Worker and connector configs: their keys, how they are read, and the secrets in them.

pub mod built_in;
mod clients;
mod cluster;
mod converters;
mod error;
mod files;
mod input;
pub mod keys;
mod loggers;
mod passwords;
mod placeholders;
mod providers;
mod registry;
mod rest;
mod secrets;
pub mod spelling;
mod topic_creation;
mod worker;
mod worker_keys;

pub use clients::{OverridePolicy, is_critical_client_key, override_prefix};
pub use cluster::ClusterConfig;
pub use converters::{ConverterConfig, converter_key};
pub use error::{Result, WorkerError};
pub use files::{ConfigFile, read_connector_file, read_text};
pub use input::{ConnectorConfig, CreateRequest, NewConnector, SentConfig, parse_json};
pub use loggers::{Level, Logger, Loggers, PLUGIN_TARGET, logger_of};
pub use passwords::SecretKeys;
pub use providers::{Origin, Providers, Resolved};
pub use registry::{RegistryConfig, RegistryServer};
pub use rest::{Access, Caller, Listener, RestConfig, User};
pub use secrets::Secrets;
pub use topic_creation::TopicRules;
pub use worker::WorkerConfig;
pub use worker_keys::worker_keys;
