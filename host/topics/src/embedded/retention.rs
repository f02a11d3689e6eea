//! The size cap and retention.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::broker::Broker;
use crate::blocking::blocking;
use crate::client::LastError;
use crate::error::Result;

const FULL: &str = "embedded topics hold embedded.max.bytes of records that have yet to be read. Run the sinks, raise \
                    the limit, or set embedded.retention.ms";
/// Nothing tells the topics when a sink is deleted.
const RECHECK_EVERY: Duration = Duration::from_secs(1);

fn is_full(broker: &Broker) -> bool {
    broker.disk_usage.bytes() >= broker.options.max_bytes
}

/// At the cap, removes what every group has read, and otherwise waits until they have.
pub async fn wait_for_space(broker: &Arc<Broker>, last_error: &LastError) -> Result<()> {
    let mut warned = false;
    while is_full(broker) {
        let changed = broker.disk_usage.changed.notified();
        let held = broker.clone();
        blocking(move || remove_read_segments(&held)).await?;
        if is_full(broker) {
            last_error.set(FULL);
            if !warned {
                warned = true;
                tracing::warn!("waiting: {FULL}");
            }
            let _ = tokio::time::timeout(RECHECK_EVERY, changed).await;
        }
    }
    Ok(())
}

fn remove_read_segments(broker: &Broker) -> Result<()> {
    let sinks = broker.groups_in_use.get().map(|groups| groups());
    let is_read_by = |group: &str, topic: &str| {
        let Some(sinks) = &sinks else { return true };
        let mut in_group = sinks.iter().filter(|(own, _)| own == group);
        in_group.any(|(_, subscription)| subscription.as_ref().is_none_or(|own| own.matches(topic)))
    };
    let read = broker.groups.read_by_all(is_read_by);
    for partition in broker.partitions() {
        if let Some(&read) = read.get(&partition.name).filter(|_| is_full(broker)) {
            partition.trim(|_, end| end <= read)?;
        }
    }
    Ok(())
}

fn remove_expired_segments(broker: &Broker, retention: Duration) -> Result<()> {
    for partition in broker.partitions() {
        let start = partition.bounds().start;
        partition.trim(|segment, _| segment.written.elapsed().is_ok_and(|age| age >= retention))?;
        let removed = partition.bounds().start - start;
        if removed > 0 {
            tracing::info!("embedded.retention.ms removed {removed} records of {}", partition.name);
        }
    }
    Ok(())
}

pub async fn remove_expired_for_ever(broker: Weak<Broker>, retention: Duration) {
    while let Some(broker) = broker.upgrade() {
        if let Err(error) = blocking(move || remove_expired_segments(&broker, retention)).await {
            tracing::error!("{error}");
        }
        tokio::time::sleep((retention / 10).clamp(Duration::from_millis(100), Duration::from_secs(300))).await;
    }
}
