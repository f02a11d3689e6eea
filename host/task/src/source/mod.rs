//! The source loop. Its three parts run at the same time, with bounded queues between them:
//!
//! 1. The [`Poller`] asks the plugin for batches.
//! 2. The [`Sender`] transforms, converts and sends them. With exactly-once, a [`TransactionLoop`] drives it.
//! 3. The [`Committer`] waits for their acknowledgements and stores their checkpoints. The poller then tells the plugin.

mod committer;
mod deliveries;
mod pacing;
mod plugin;
mod poller;
mod sender;
#[cfg(test)]
mod tests;
mod transactions;

use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_sandbox::{Fault, Interrupt};
use ferrule_topics::Role;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::committer::{Committer, StoredOffsets};
use self::plugin::SourcePlugin;
use self::poller::Poller;
use self::sender::Sender;
use self::transactions::TransactionLoop;
use crate::context::Context;
use crate::error::TaskError;
use crate::host::OffsetWriter;
use crate::signal_channels;
use crate::status::Command;

const MAX_BATCHES_IN_FLIGHT: usize = 1024;

/// Runs one instance of the plugin, until the task is told to stop or an error ends the run.
pub async fn run<P: SourcePlugin>(
    context: &Arc<Context>,
    config: &Settings,
    instantiate: impl Future<Output = Result<P, Fault>>,
) -> Result<(), TaskError> {
    let interrupt = Arc::new(Interrupt::default());
    tokio::select! {
        biased;
        never = interrupt_on_commands(context, &interrupt) => match never {},
        result = run_parts(context, config, instantiate, &interrupt) => result,
    }
}

/// A plugin that is waiting for records must return, so that the poller can follow a new command.
async fn interrupt_on_commands(context: &Context, interrupt: &Interrupt) -> std::convert::Infallible {
    let mut commands = context.command.subscribe();
    loop {
        if *commands.borrow_and_update() == Command::Stop {
            interrupt.stop();
        } else {
            interrupt.wake();
        }
        let _ = commands.changed().await;
    }
}

async fn run_parts<P: SourcePlugin>(
    context: &Arc<Context>,
    config: &Settings,
    instantiate: impl Future<Output = Result<P, Fault>>,
    interrupt: &Arc<Interrupt>,
) -> Result<(), TaskError> {
    let (to_sender, from_poller) = mpsc::channel(1);
    let (to_committer, from_sender) = mpsc::channel(MAX_BATCHES_IN_FLIGHT);
    // With exactly-once this fences the task's earlier producers, so it comes before the plugin reads its offsets.
    let (offset_store, send) = match context.env.host.offset_writer() {
        OffsetWriter::ExactlyOnce(starter) => {
            let transactions = TransactionLoop::start(context, starter, to_committer).await?;
            (None, transactions.run(Sender::start(context).await?, from_poller).map(|()| None).boxed())
        }
        OffsetWriter::AtLeastOnce(store) => {
            let client = context.client(Role::Producer, "producer");
            // A producer connects at its first record, and a wrong password should be reported before that.
            context.env.topics.check_login(client.clone()).await?;
            let producer = context.env.topics.producer(client)?;
            (Some(store), Sender::start(context).await?.run(producer, from_poller, to_committer).map(Some).boxed())
        }
    };
    let mut plugin = instantiate.await?;
    plugin.start(config, interrupt).await?;
    let mut sending = AbortOnDropHandle::new(tokio::spawn(send.in_current_span()));
    let stored = StoredOffsets::default();
    let mut poller = Poller::new(context, plugin, interrupt, &stored);
    let mut committer = Committer::new(context, offset_store, interrupt, &stored);

    // When either of these two parts ends, the other has `offset.flush.timeout.ms` to follow.
    let poller_ended = CancellationToken::new();
    let committer_ended = CancellationToken::new();
    let timeout_after = async |other_ended: &CancellationToken| {
        other_ended.cancelled().await;
        tokio::time::sleep(context.env.config.flush_timeout).await;
    };
    let polling = async {
        let _ended = poller_ended.drop_guard_ref();
        tokio::select! {
            result = poller.run(to_sender, &committer_ended) => Some(result),
            () = timeout_after(&committer_ended) => None,
        }
    };
    let committing = async {
        let commit_all = async {
            committer.run(from_sender).await?;
            (&mut sending).await.map(drop).map_err(|_| TaskError::internal())
        };
        let result = tokio::select! {
            result = commit_all => result,
            error = signal_channels::follow(context) => Err(error),
            () = timeout_after(&poller_ended) => {
                tracing::warn!("gave up waiting for acknowledgements; those records will be read again");
                Ok(())
            }
        };
        sending.abort();
        committer_ended.cancel();
        interrupt.stop();
        let last_store = committer.store().await;
        result.and(last_store)
    };
    let (polled, committed) = tokio::join!(polling, committing);
    // A plugin that has trapped, or whose call was abandoned, cannot be called again.
    if !matches!(polled, None | Some(Err(TaskError::Trap(_)))) {
        poller.stop_plugin().await;
    }
    committed.and(polled.unwrap_or(Ok(())))
}
