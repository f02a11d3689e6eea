//! The calls that the source loop makes to its plugin. Tests put a fake behind them.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::config::Settings;
use ferrule_sandbox::{Fault, Interrupt, Polled, SourceGuest};

#[async_trait]
pub trait SourcePlugin: Send {
    async fn start(&mut self, config: &Settings, interrupt: &Arc<Interrupt>) -> Result<(), Fault>;
    async fn poll(&mut self, max_records: u32, interrupt: &Arc<Interrupt>) -> Result<Polled, Fault>;
    async fn durable(&mut self, offsets: BTreeMap<String, String>) -> Result<(), Fault>;
    async fn keep_alive(&mut self) -> Result<(), Fault>;
    async fn signal(&mut self, signal: &str) -> Result<(), Fault>;
    async fn stop(self) -> Result<(), Fault>;
}

#[async_trait]
impl SourcePlugin for SourceGuest {
    async fn start(&mut self, config: &Settings, interrupt: &Arc<Interrupt>) -> Result<(), Fault> {
        SourceGuest::start(self, config, interrupt).await
    }

    async fn poll(&mut self, max_records: u32, interrupt: &Arc<Interrupt>) -> Result<Polled, Fault> {
        SourceGuest::poll(self, max_records, interrupt).await
    }

    async fn durable(&mut self, offsets: BTreeMap<String, String>) -> Result<(), Fault> {
        SourceGuest::durable(self, offsets).await
    }

    async fn keep_alive(&mut self) -> Result<(), Fault> {
        SourceGuest::keep_alive(self).await
    }

    async fn signal(&mut self, signal: &str) -> Result<(), Fault> {
        SourceGuest::signal(self, signal).await
    }

    async fn stop(self) -> Result<(), Fault> {
        SourceGuest::stop(self).await
    }
}
