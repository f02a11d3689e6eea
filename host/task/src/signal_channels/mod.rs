//! Takes a source's signals from a topic or a file. A signal leaves its channel only once its effect is stored.

mod file;
mod topic;

use std::convert::Infallible;
use std::time::Duration;

use ferrule_config::SignalChannels;
use ferrule_model::ErrorKind;
use tokio::sync::oneshot;

use crate::context::Context;
use crate::error::TaskError;
use crate::signals::{MAX_SIGNAL_BYTES, Signal};

/// The pause before a channel is looked at again, or a signal is offered again.
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Returns only if a channel cannot be read at all. As with Debezium, the connector's first task takes the signals.
pub async fn follow(context: &Context) -> TaskError {
    let SignalChannels { topic, file } = SignalChannels::new(&context.env.config, context.pipeline.config());
    let never = std::future::pending::<Result<Infallible, TaskError>>;
    let from_topic = async {
        match topic.filter(|_| context.id == 0) {
            Some(topic) => topic::follow(context, &topic).await,
            None => never().await,
        }
    };
    let from_file = async {
        match file.filter(|_| context.id == 0) {
            Some(path) => Ok(file::follow(context, &path).await),
            None => never().await,
        }
    };
    let Err(error) = tokio::try_join!(from_topic, from_file);
    error
}

/// Returns once the signal is stored or refused. `origin` says in the log which signal was refused.
async fn deliver(context: &Context, json: &[u8], origin: &str) {
    let is_object = serde_json::from_slice(json).is_ok_and(|signal: serde_json::Value| signal.is_object());
    if !is_object || json.len() > MAX_SIGNAL_BYTES {
        tracing::warn!("the signal {origin} is ignored: it must be a JSON object of at most {MAX_SIGNAL_BYTES} bytes");
        return;
    }
    loop {
        let (accepted, answer) = oneshot::channel();
        let (stored, is_stored) = oneshot::channel();
        if let Some(signals) = &*context.signals.lock() {
            signals.send(Signal { json: String::from_utf8_lossy(json).into(), accepted, stored });
        } else {
            drop((accepted, stored));
        }
        match answer.await {
            Ok(Ok(())) if is_stored.await.is_ok() => return,
            Ok(Err(refusal)) if refusal.kind != ErrorKind::Retriable => {
                tracing::warn!("the signal {origin} is ignored: {}", context.pipeline.redact(&refusal.message));
                return;
            }
            _ => tokio::time::sleep(RETRY_DELAY).await,
        }
    }
}
