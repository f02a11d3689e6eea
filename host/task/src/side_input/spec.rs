//! What one side input reads and where it saves its state, worked out from its transform's settings.

use std::path::PathBuf;
use std::sync::Arc;

use ferrule_config::{converter_key, keys};
use ferrule_data::converters::RecordPart;
use ferrule_deploy::TransformSpec;
use ferrule_model::config::Settings;
use ferrule_model::plugin::SideRequest;
use ferrule_topics::{Client, Role, TopicsError, check_topic_name};
use sha2::{Digest, Sha256};

use super::folders;
use super::gaps::Extents;
use super::journal::Identity;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::convert::Conversion;
use crate::error::TaskError;
use crate::monitor::Wait;

const MAX_TOPICS: usize = 100;

pub struct SideInputSpec {
    pub context: Arc<Context>,
    /// The transform's name, such as `transforms.customer`.
    pub name: String,
    pub request: SideRequest,
    pub topics: Vec<String>,
    /// The connector that writes the topics, if the transform names one.
    pub upstream: Option<String>,
    /// A saved state can be used only if it has this identity.
    pub identity: Identity,
    pub file: PathBuf,
    pub client: Client,
    /// The transform's own converter settings.
    converters: Settings,
}

fn check_topics(context: &Context, topics: &[String]) -> Result<(), String> {
    if !(1..=MAX_TOPICS).contains(&topics.len()) {
        return Err(format!("it must name 1 to {MAX_TOPICS} topics"));
    }
    if let Some(cluster) = &context.env.config.cluster
        && topics.iter().any(|topic| cluster.holds_secrets(topic))
    {
        return Err("it names one of the cluster's own topics".into());
    }
    topics.iter().try_for_each(|topic| check_topic_name(topic))
}

impl SideInputSpec {
    /// The plugin's request only names keys, so the plugin reads no topic that the operator has not written there.
    pub fn new(
        context: &Arc<Context>,
        transform: &TransformSpec,
        class: &str,
        request: SideRequest,
    ) -> Result<Self, TaskError> {
        let name = transform.name();
        let topics = Vec::from_iter(keys::list(&transform.settings, &request.topics_key).map(String::from));
        check_topics(context, &topics)
            .map_err(|reason| TaskError::Fatal(format!("{name}.{:.200}: {reason}", request.topics_key)))?;
        let upstream = request.connector_key.as_ref().and_then(|key| keys::non_blank(&transform.settings, key));
        let identity = serde_json::json!([class, topics, request.identity, request.start_offsets]);
        let mut converters = transform.settings.clone();
        converters.retain(|key, _| keys::is_for_converter(key));
        Ok(Self {
            context: context.clone(),
            name: name.into(),
            upstream: upstream.map(Into::into),
            identity: Sha256::digest(identity.to_string()).into(),
            file: folders::file(&context.env.config, &context.pipeline.name, &transform.prefix, context.id),
            client: context.client(Role::Consumer, "side-input"),
            request,
            topics,
            converters,
        })
    }

    /// Each converter is the transform's own if it has one, else the upstream connector's, else this connector's.
    pub async fn conversion(&self, upstream_config: Option<&Settings>) -> Result<Conversion, TaskError> {
        let mut settings = upstream_config.unwrap_or(self.context.pipeline.config()).clone();
        for key in RecordPart::ALL.map(converter_key) {
            if self.converters.contains_key(&key) {
                settings.retain(|inherited, _| !inherited.starts_with(&key));
            } else if self.converters.keys().any(|own| own.starts_with(&key)) {
                return Err(TaskError::Fatal(format!("its options for {key} need {}.{key}", self.name)));
            }
        }
        settings.extend(self.converters.clone());
        Conversion::for_side_input(&self.context, &settings).await
    }

    /// Asks what the topics hold, and retries for as long as Kafka is down.
    pub async fn extents(&self) -> Result<Extents, TaskError> {
        let mut extents = Extents::new();
        let mut backoff = Backoff::default();
        for topic in &self.topics {
            let extent = loop {
                match self.context.env.topics.extent(self.client.clone(), topic).await {
                    Ok(extent) => break Some(extent),
                    Err(TopicsError::NotFound(_)) => break None,
                    Err(TopicsError::Failed(cause)) => self.back_off(&mut backoff, &cause).await,
                    Err(refusal) => return Err(refusal.into()),
                }
            };
            extents.extend(extent.map(|extent| (topic.clone(), extent)));
        }
        Ok(extents)
    }

    pub async fn back_off(&self, backoff: &mut Backoff, cause: &str) {
        let delay = backoff.next_delay();
        let _waiting = self.context.monitor.retrying(Wait::Retry, delay, &format!("{}: {cause}", self.name));
        tokio::time::sleep(delay).await;
    }
}
