//! Subscribes to the topics that exist, by name: librdkafka remembers for minutes that a topic
//! was missing, and its regexes are not Java's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::types::RDKafkaRespErr;

use super::membership::GroupConsumer;
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::Result;
use crate::kafka::client::{Admin, BlockingDrop, is_internal};
use crate::subscription::Subscription;

const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn keep_subscribed(consumer: Arc<GroupConsumer>, subscription: Subscription, client: Client) {
    let consumer = BlockingDrop::new(consumer);
    let refresh = Duration::from_millis(client.number("metadata.max.age.ms", usize::MAX).clamp(100, 30_000) as u64);
    let mut subscribed = BTreeSet::new();
    let mut pause = Duration::from_millis(20);
    loop {
        let native = consumer.clone();
        let wanted = subscription.clone();
        let known = subscribed.clone();
        match blocking(move || subscribe(&native, &wanted, known)).await {
            Ok(topics) => {
                subscribed = topics;
                if let Subscription::Names(names) = &subscription {
                    let missing = Vec::from_iter(names.iter().filter(|name| !subscribed.contains(*name)).cloned());
                    if missing.is_empty() {
                        client.last_error.clear();
                        return;
                    }
                    request_creation(missing, &client).await;
                }
            }
            Err(error) => tracing::debug!("cannot look up the topics yet: {error}"),
        }
        let is_waiting = matches!(subscription, Subscription::Names(_)) || subscribed.is_empty();
        pause = (pause * 2).min(if is_waiting { refresh.min(METADATA_TIMEOUT) } else { refresh });
        tokio::time::sleep(pause).await;
    }
}

/// Another client asks the broker to create them. The consumer itself would also bring back a topic that is deleted
/// later, before its owner could create it with the right settings.
async fn request_creation(missing: Vec<String>, client: &Client) {
    client.last_error.set(&format!("The topic {} does not exist. Create it, or mend the name in topics", missing[0]));
    if client.may_create_topics() {
        let client = client.clone();
        if let Err(error) = blocking(move || Admin::auto_create(&client, &missing)).await {
            tracing::debug!("cannot ask for the missing topics yet: {error}");
        }
    }
}

fn subscribe(
    consumer: &GroupConsumer,
    wanted: &Subscription,
    subscribed: BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let (mut topics, lookups): (_, Vec<_>) = match wanted {
        Subscription::Names(names) => {
            (subscribed.clone(), names.iter().filter(|name| !subscribed.contains(*name)).map(Some).collect())
        }
        Subscription::Pattern(_) => (BTreeSet::new(), vec![None]),
    };
    for name in lookups {
        for topic in consumer.fetch_metadata(name.map(String::as_str), METADATA_TIMEOUT)?.topics() {
            let forbidden = topic.error() == Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
            let usable = forbidden || !topic.partitions().is_empty();
            if usable && wanted.matches(topic.name()) && (name.is_some() || !is_internal(topic.name())) {
                topics.insert(topic.name().into());
            }
        }
    }
    if topics != subscribed && !topics.is_empty() && !consumer.context().state.lock().closing {
        consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
    }
    Ok(topics)
}
