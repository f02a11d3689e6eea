//! The source loop, in three parts that overlap: polling the guest, converting and sending, and
//! storing the checkpoints that are settled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrule_data::converters::Converters;
use ferrule_data::{Failure, Stage};
use ferrule_model::plugin::Checkpoint;
use ferrule_sandbox::{Fault, News, Polled, SourceGuest};
use ferrule_topics::{OnRejection, Producer, Receipt, Role};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::chain::Chain;
use super::checkpoints::{self, Settled};
use super::failures::{self, FailurePolicy};
use super::{Context, Control, Ending, KEEP_ALIVE, internal_error, retriable, sleep_until};
use crate::State;
use crate::backoff::Backoff;

/// A settled checkpoint waits at most this long for others to share its sync.
const STORE_EVERY: Duration = Duration::from_millis(250);
const BATCHES_IN_FLIGHT: usize = 1024;
/// For the checkpoints in flight, and again for the settled ones.
const CHECKPOINT_BYTES: usize = 16 << 20;

pub async fn run(context: &Context) -> Result<(), Ending> {
    let news = Arc::new(News::default());
    let mut control = context.task.control.subscribe();
    let pass_on_control = async {
        loop {
            if *control.borrow_and_update() == Control::Stop {
                news.stop()
            } else {
                news.tell()
            }
            let _ = control.changed().await;
        }
    };
    tokio::select! {
        biased;
        never = pass_on_control => never,
        ended = run_guest(context, &news) => ended,
    }
}

async fn run_guest(context: &Context, news: &Arc<News>) -> Result<(), Ending> {
    let worker = &context.worker;
    let sender = Sender {
        context: context.clone(),
        converters: worker.config.converters(&context.deployment().config)?,
        producer: worker.topics.producer(context.client(Role::Producer, "producer"))?,
        chain: Chain::start(context).await?,
        policy: FailurePolicy::new(context).await?,
    };
    let mut guest = SourceGuest::new(context.instantiate().await?)?;
    guest.start(&context.task.config, news).await?;

    let ((to_sender, polled), (to_settler, sent)) = (mpsc::channel(1), mpsc::channel(BATCHES_IN_FLIGHT));
    let mut sending = AbortOnDropHandle::new(tokio::spawn(sender.run(polled, to_settler).in_current_span()));
    let durable = Durable::default();
    let mut poller = Poller { context, guest, news, durable: &durable, control: context.task.control.subscribe() };
    let mut settler = Settler { context, news, durable: &durable, settled: Settled::default(), stored_at: None };

    // When either part ends, the other gets a while to follow.
    let (polling_ended, settling_ended) = (CancellationToken::new(), CancellationToken::new());
    let overdue = async |other_ended: &CancellationToken| {
        other_ended.cancelled().await;
        sleep(worker.config.flush_timeout).await;
    };
    let polling = async {
        let _ended = polling_ended.drop_guard_ref();
        tokio::select! {
            polled = poller.run(to_sender, &settling_ended) => Some(polled),
            () = overdue(&settling_ended) => None,
        }
    };
    let settling = async {
        let settle_all = async {
            settler.run(sent).await?;
            (&mut sending).await.map(drop).map_err(|_| internal_error())
        };
        let settled = tokio::select! {
            settled = settle_all => settled,
            () = overdue(&polling_ended) => {
                tracing::warn!("gave up waiting for acknowledgements; those records will be read again");
                Ok(())
            }
        };
        sending.abort();
        settling_ended.cancel();
        news.stop();
        settled.and(settler.store().await)
    };
    let (polled, settled) = tokio::join!(polling, settling);
    if !matches!(polled, None | Some(Err(Ending::Trap(_)))) {
        poller.finish().await;
    }
    settled.and(polled.unwrap_or(Ok(())))
}

/// Offsets that are stored, and that the guest has yet to hear of.
#[derive(Default)]
struct Durable {
    offsets: Mutex<BTreeMap<String, String>>,
    grown: Notify,
}

struct Poller<'a> {
    context: &'a Context,
    guest: SourceGuest,
    news: &'a Arc<News>,
    durable: &'a Durable,
    control: watch::Receiver<Control>,
}

impl Poller<'_> {
    async fn run(&mut self, to_sender: mpsc::Sender<Polled>, abandoned: &CancellationToken) -> Result<(), Ending> {
        let quick = Backoff::new(Duration::from_millis(1), Duration::from_millis(250));
        let (mut retries, mut idling, mut not_before) = (Backoff::default(), quick, None);
        let (mut reported, mut last_call) = (None, Instant::now());
        loop {
            self.news.clear();
            let control = *self.control.borrow_and_update();
            if control == Control::Stop {
                return Ok(());
            } else if reported.replace(control) != Some(control) {
                self.context.report(if control == Control::Run { State::Running } else { State::Paused }, None);
            }
            self.tell_durable().await?;
            let room = async {
                if let Some(deadline) = not_before {
                    tokio::time::sleep_until(deadline).await;
                }
                to_sender.reserve().await
            };
            let room = tokio::select! {
                biased;
                () = abandoned.cancelled() => return Ok(()),
                _ = self.control.changed() => continue,
                () = self.durable.grown.notified() => continue,
                Ok(room) = room, if control == Control::Run => room,
                () = tokio::time::sleep_until(last_call + KEEP_ALIVE) => {
                    if let Err(reason) = retriable(self.guest.keep_alive().await)? {
                        tracing::warn!("keep-alive failed: {reason}");
                    }
                    last_call = Instant::now();
                    continue;
                }
            };
            let asked = Instant::now();
            let polled = retriable(self.guest.poll(self.news).await)?;
            last_call = Instant::now();
            not_before = match polled {
                Ok(polled) if polled.batch.is_empty() && polled.checkpoints.is_empty() => {
                    // A guest that returns nothing without waiting would spin.
                    let waited = last_call - asked >= Duration::from_millis(1);
                    (retries, idling) = (Backoff::default(), if waited { quick } else { idling });
                    (!waited).then(|| last_call + idling.next())
                }
                Ok(polled) => {
                    room.send(polled);
                    (retries, idling) = (Backoff::default(), quick);
                    None
                }
                Err(reason) => {
                    let delay = retries.next();
                    if *self.control.borrow() != Control::Stop {
                        tracing::warn!("polling again in {} ms: {reason}", delay.as_millis());
                    }
                    Some(last_call + delay)
                }
            };
        }
    }

    async fn tell_durable(&mut self) -> Result<(), Ending> {
        let offsets = std::mem::take(&mut *self.durable.offsets.lock());
        if !offsets.is_empty()
            && let Err(reason) = retriable(self.guest.durable(offsets.clone()).await)?
        {
            tracing::warn!("the plugin could not act on its stored offsets, and will be told again: {reason}");
            let mut newer = self.durable.offsets.lock();
            offsets.into_iter().for_each(|(partition, offset)| _ = newer.entry(partition).or_insert(offset));
        }
        Ok(())
    }

    async fn finish(mut self) {
        let timeout = self.context.worker.config.stop_timeout;
        let finish = async {
            self.tell_durable().await?;
            Ok::<_, Ending>(self.guest.stop().await?)
        };
        if let Ok(Err(Ending::Retry(reason) | Ending::Trap(reason) | Ending::Fail(reason))) =
            tokio::time::timeout(timeout, finish).await
        {
            tracing::warn!("while stopping: {reason}");
        }
    }
}

/// A batch on its way to its topics.
struct InFlight {
    receipt: Option<Receipt>,
    topics: Vec<String>,
    checkpoints: Vec<Checkpoint>,
    /// The bad record that ends the task. None from there on was sent.
    failure: Option<Failure>,
    _room: Option<OwnedSemaphorePermit>,
}

struct Sender {
    context: Context,
    converters: Converters,
    producer: Box<dyn Producer>,
    chain: Chain,
    policy: FailurePolicy,
}

impl Sender {
    /// Hands the producer back, which must live until its receipts are in.
    async fn run(
        mut self,
        mut polled: mpsc::Receiver<Polled>,
        to_settler: mpsc::Sender<Result<InFlight, Ending>>,
    ) -> Box<dyn Producer> {
        let checkpoint_room = Arc::new(Semaphore::new(CHECKPOINT_BYTES));
        while let Some(polled) = polled.recv().await {
            let sent = self.send(polled, &checkpoint_room).await;
            let goes_on = matches!(&sent, Ok(InFlight { failure: None, .. }));
            if to_settler.send(sent).await.is_err() || !goes_on {
                break;
            }
        }
        self.producer
    }

    async fn send(
        &mut self,
        Polled { batch, mut checkpoints }: Polled,
        room: &Arc<Semaphore>,
    ) -> Result<InFlight, Ending> {
        let size = checkpoints::check(&mut checkpoints)
            .map_err(|reason| Fault::Breach(format!("bad checkpoint: {reason}")))?;
        let room = room.clone().acquire_many_owned(size.min(CHECKPOINT_BYTES) as u32).await.ok();
        self.context.task.usage.count("records_read", batch.len() as u64);
        let mut flow = self.chain.apply(batch.into(), &[]).await?;
        flow.follow_with(self.converters.serialise(&flow.batch));
        self.context.count_altered(flow.altered);
        self.policy.limit(&mut flow);
        let (topics, mut receipt) = (flow.topics_in_use(), None);
        if !flow.batch.is_empty() {
            let on_rejection = if self.policy.tolerant { OnRejection::Continue } else { OnRejection::Stop };
            let (queued, rejections) = self.producer.send(&flow.batch, on_rejection).await?;
            receipt = Some(queued);
            flow.reject(rejections, Stage::KafkaProduce, "producer");
            self.policy.limit(&mut flow);
        }
        self.policy.report(&flow.failures, None).await?;
        let failure = self.policy.fatal(&flow.failures).cloned();
        Ok(InFlight { receipt, topics, checkpoints, failure, _room: room })
    }
}

struct Settler<'a> {
    context: &'a Context,
    news: &'a News,
    durable: &'a Durable,
    settled: Settled,
    stored_at: Option<Instant>,
}

impl Settler<'_> {
    /// Takes the batches in the order that they were sent, so no checkpoint overtakes a record.
    async fn run(&mut self, mut sent: mpsc::Receiver<Result<InFlight, Ending>>) -> Result<(), Ending> {
        while let Some(in_flight) = self.storing_meanwhile(sent.recv()).await? {
            let InFlight { receipt, topics, checkpoints, failure, _room } = in_flight?;
            if let Some(receipt) = receipt {
                self.storing_meanwhile(receipt).await??;
            }
            self.settled.add(checkpoints, failure.as_ref().map_or(u32::MAX, |failure| failure.input));
            if let Some(failure) = failure {
                return Err(failures::ending(&failure, None));
            }
            self.context.worker.track_topics(&self.context.deployment().name, &topics);
        }
        Ok(())
    }

    async fn storing_meanwhile<T>(&mut self, awaited: impl Future<Output = T>) -> Result<T, Ending> {
        let mut awaited = std::pin::pin!(awaited);
        loop {
            let next = self.stored_at.filter(|_| self.settled.bytes < CHECKPOINT_BYTES).map(|last| last + STORE_EVERY);
            let due = (!self.settled.updates.is_empty()).then(|| next.unwrap_or_else(Instant::now));
            if due.is_some_and(|due| due <= Instant::now()) {
                self.store().await?;
                continue;
            }
            tokio::select! {
                value = &mut awaited => return Ok(value),
                () = sleep_until(due) => {}
            }
        }
    }

    /// The guest hears of an offset only once it is on disk.
    async fn store(&mut self) -> Result<(), Ending> {
        if self.settled.updates.is_empty() {
            return Ok(());
        }
        self.stored_at = Some(Instant::now());
        let stored =
            self.context.worker.store.checkpoint(&self.context.deployment().name, self.settled.updates.clone());
        stored.await.map_err(|error| Ending::Fail(format!("cannot store the offsets: {error}")))?;
        let offsets = std::mem::take(&mut self.settled).updates.into_iter().map(|(at, update)| (at, update.offset));
        self.durable.offsets.lock().extend(offsets);
        self.durable.grown.notify_one();
        self.news.tell();
        Ok(())
    }
}
