//! Where a task's recent time has gone, and so which stage holds it back.

use std::pin::pin;
use std::time::{Duration, Instant};

use ferrule_topics::RoundTrips;
use parking_lot::Mutex;
use serde::Serialize;

/// The weight of past time falls to 1/e in this time.
const MEMORY: Duration = Duration::from_secs(3);
/// A source's stages run at the same time. One that is busy for this share of it keeps the others waiting.
const SATURATED: f64 = 0.6;
/// A sink's stages take turns. If none has this share, it is waiting for something that its `Wait` names.
const NOTABLE: f64 = 0.2;
const MIN_DISTANCE: Duration = Duration::from_millis(1);
/// The network is at fault if the wait for records takes no more than this many idle round trips.
const ROUND_TRIPS_PER_WAIT: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    Source,
    Plugin,
    Conversion,
    Network,
    Broker,
    Target,
}

/// What a task spends time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spent {
    Source,
    Plugin,
    Conversion,
    Topics,
    Target,
}

impl Spent {
    const ALL: [Self; 5] = [Self::Source, Self::Plugin, Self::Conversion, Self::Topics, Self::Target];
}

/// The share of recent time in which something was going on, as an exponential average.
#[derive(Clone, Copy)]
struct Share {
    value: f64,
    as_of: Instant,
    ongoing: u32,
}

impl Share {
    fn at(&self, now: Instant) -> f64 {
        let kept = (-now.saturating_duration_since(self.as_of).div_duration_f64(MEMORY)).exp();
        self.value * kept + if self.ongoing > 0 { 1.0 - kept } else { 0.0 }
    }

    fn change(&mut self, now: Instant, ongoing: i32) {
        *self = Self { value: self.at(now), as_of: now, ongoing: self.ongoing.saturating_add_signed(ongoing) };
    }
}

pub struct TimeSpent(Mutex<[Share; Spent::ALL.len()]>);

/// The time counts until this is dropped.
pub struct Spending<'a>(&'a TimeSpent, Spent);

impl Drop for Spending<'_> {
    fn drop(&mut self) {
        self.0.change(self.1, -1);
    }
}

impl Default for TimeSpent {
    fn default() -> Self {
        Self(Mutex::new(Spent::ALL.map(|_| Share { value: 0.0, as_of: Instant::now(), ongoing: 0 })))
    }
}

impl TimeSpent {
    fn change(&self, spent: Spent, ongoing: i32) {
        self.0.lock()[spent as usize].change(Instant::now(), ongoing);
    }

    pub(crate) fn on(&self, spent: Spent) -> Spending<'_> {
        self.change(spent, 1);
        Spending(self, spent)
    }

    pub(crate) async fn during<T>(&self, spent: Spent, work: impl Future<Output = T>) -> T {
        let _spending = self.on(spent);
        work.await
    }

    /// Counts the time in which `work` runs apart from the time in which it waits.
    pub(crate) async fn split<T>(&self, running: Spent, waiting: Spent, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let mut wait = None;
        let timed = std::future::poll_fn(|context| {
            drop(wait.take());
            let _running = self.on(running);
            let poll = work.as_mut().poll(context);
            wait = poll.is_pending().then(|| self.on(waiting));
            poll
        });
        timed.await
    }

    pub fn shares(&self) -> Shares {
        let now = Instant::now();
        Shares(self.0.lock().map(|share| share.at(now)))
    }
}

pub struct Shares([f64; Spent::ALL.len()]);

impl Shares {
    fn largest(&self, among: &[Spent], at_least: f64) -> Option<Spent> {
        let share = |spent: &Spent| self.0[*spent as usize];
        among.iter().copied().filter(|spent| share(spent) >= at_least).max_by(|a, b| share(a).total_cmp(&share(b)))
    }

    /// A healthy source waits for its source system too, which is at fault only if the plugin knows that it is behind.
    pub fn of_source(&self, is_behind: bool, round_trips: &RoundTrips) -> Option<Bottleneck> {
        let saturated = self.largest(&[Spent::Topics, Spent::Conversion, Spent::Plugin], SATURATED);
        let largest = || self.largest(&Spent::ALL, NOTABLE).filter(|_| is_behind);
        saturated.or_else(largest).map(|spent| explain(spent, round_trips))
    }

    pub fn of_sink(&self, is_behind: bool, round_trips: &RoundTrips) -> Option<Bottleneck> {
        self.largest(&Spent::ALL, NOTABLE).filter(|_| is_behind).map(|spent| explain(spent, round_trips))
    }
}

fn explain(spent: Spent, round_trips: &RoundTrips) -> Bottleneck {
    let distance = round_trips.shortest();
    let is_distance = distance >= MIN_DISTANCE && round_trips.for_records() <= distance * ROUND_TRIPS_PER_WAIT;
    match spent {
        Spent::Source => Bottleneck::Source,
        Spent::Plugin => Bottleneck::Plugin,
        Spent::Conversion => Bottleneck::Conversion,
        Spent::Topics if is_distance => Bottleneck::Network,
        Spent::Topics => Bottleneck::Broker,
        Spent::Target => Bottleneck::Target,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_follows_recent_time_and_includes_a_wait_that_has_not_ended() {
        let start = Instant::now();
        let at = |ms: u64| start + Duration::from_millis(ms);
        let mut share = Share { value: 0.0, as_of: start, ongoing: 0 };
        for period in 0..3000 {
            share.change(at(period * 10), 1);
            share.change(at(period * 10 + 3), -1);
        }
        assert!((share.at(at(30_000)) - 0.3).abs() < 0.01);
        assert!(share.at(at(45_000)) < 0.01);
        share.change(at(45_000), 1);
        assert!(share.at(at(60_000)) > 0.99);
    }

    #[test]
    fn a_task_that_keeps_up_has_no_bottleneck() {
        let near = RoundTrips::default();
        let waiting = Shares([0.9, 0.1, 0.1, 0.0, 0.0]);
        assert_eq!(waiting.of_source(false, &near), None);
        assert_eq!(waiting.of_source(true, &near), Some(Bottleneck::Source));
        assert_eq!(Shares([0.0, 0.65, 0.9, 0.1, 0.0]).of_source(false, &near), Some(Bottleneck::Conversion));
        let writing = Shares([0.0, 0.2, 0.1, 0.1, 0.6]);
        assert_eq!(writing.of_sink(false, &near), None);
        assert_eq!(writing.of_sink(true, &near), Some(Bottleneck::Target));
        assert_eq!(Shares([0.0; 5]).of_sink(true, &near), None);
    }
}
