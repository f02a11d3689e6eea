//! Decides how long a source waits between two polls.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;

/// This is the shortest pause that tokio's timer can make.
const TICK: Duration = Duration::from_millis(1);
/// A broker that answers sooner is on the same machine, or as good as that.
const DISTANT: Duration = Duration::from_micros(400);
const ROUND_TRIPS_PER_LINGER: u32 = 10;
const MAX_LINGER: Duration = Duration::from_millis(12);

fn idle_backoff() -> Backoff {
    Backoff::new(TICK, Duration::from_millis(250))
}

/// What one poll brought.
#[derive(Clone, Copy)]
pub struct Poll {
    pub started: Instant,
    pub ended: Instant,
    pub is_empty: bool,
    /// The plugin found no more to read, and did not have much.
    pub is_trickle: bool,
}

pub struct Pacing {
    idle_backoff: Backoff,
    last_trickle: Option<Instant>,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { idle_backoff: idle_backoff(), last_trickle: None }
    }
}

impl Pacing {
    /// `round_trip` is the distance to the broker.
    pub fn pause_after(&mut self, poll: Poll, round_trip: Duration) -> Option<Duration> {
        // Without a pause, a plugin that returns nothing without waiting would make the loop spin.
        if poll.is_empty && poll.ended - poll.started < TICK {
            return Some(if poll.is_trickle { TICK } else { self.idle_backoff.next_delay() });
        }
        self.idle_backoff = idle_backoff();
        if poll.is_empty || !poll.is_trickle {
            return None;
        }
        self.linger(poll.ended, round_trip)
    }

    /// Each batch wakes several threads, so the records of a trickle are left to gather. The first is never delayed,
    /// and the others by an amount that follows the delay that the network adds anyway.
    fn linger(&mut self, now: Instant, round_trip: Duration) -> Option<Duration> {
        let is_rapid = self.last_trickle.replace(now).is_some_and(|last| now - last < TICK);
        let by_distance = round_trip.saturating_mul(ROUND_TRIPS_PER_LINGER).min(MAX_LINGER);
        if round_trip >= DISTANT { Some(by_distance) } else { is_rapid.then_some(TICK) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(is_empty: bool, is_trickle: bool, period_micros: u64, round_trip_micros: u64) -> [u128; 6] {
        let mut pacing = Pacing::default();
        let mut now = Instant::now();
        [(); 6].map(|()| {
            now += Duration::from_micros(period_micros);
            let poll = Poll { started: now, ended: now, is_empty, is_trickle };
            pacing.pause_after(poll, Duration::from_micros(round_trip_micros)).unwrap_or_default().as_micros()
        })
    }

    #[test]
    fn a_source_with_more_to_read_never_waits() {
        assert_eq!(pauses(false, false, 10, 30_000), [0; 6]);
    }

    #[test]
    fn a_trickle_gathers_if_the_broker_is_distant_or_the_polls_are_rapid() {
        assert_eq!(pauses(false, true, 2000, 100), [0; 6]);
        assert_eq!(pauses(false, true, 200, 100), [0, 1000, 1000, 1000, 1000, 1000]);
        assert_eq!(pauses(false, true, 2000, 1000), [10_000; 6]);
        assert_eq!(pauses(false, true, 2000, 30_000), [12_000; 6]);
    }

    #[test]
    fn only_a_plugin_that_neither_reads_nor_waits_is_polled_less_and_less() {
        assert_eq!(pauses(true, true, 10, 100), [1000; 6]);
        let idle = pauses(true, false, 10, 100);
        assert!(idle[5] > 8 * idle[0], "{idle:?}");
    }
}
