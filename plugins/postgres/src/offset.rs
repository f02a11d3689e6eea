//! The connector's position in the WAL, in the form of Debezium's offsets.

use std::fmt;

use ferrule_lib_events::{is_in_snapshot, offset_number};
use ferrule_lib_sql::{SqlError, SqlResult};
use ferrule_sdk::prelude::*;

/// Debezium's `lsn_commit` stays at the last commit. Ours moves on with the WAL, so that commit gets a key of its own.
const LAST_COMMIT: &str = "lsn_previous_commit";
/// Debezium ignores the following keys.
const SYSTEM: &str = "system_id";
const TIMELINE: &str = "timeline";
const TIMELINE_START: &str = "timeline_start";
const LAST_EVENT_COMMIT: &str = "lsn_last_transaction";
const LAST_EVENT_START: &str = "lsn_quiet_since";

/// A position in the WAL. Zero stands for an unknown one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> SqlResult<Self> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let number = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        number.map(Self).ok_or_else(|| SqlError::protocol(format!("{text:?} is no position in the WAL")))
    }

    pub fn is_none(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// The WAL that a position is in. Another server, or this one after a promotion or a restore, uses the same LSNs for
/// other changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// The system identifier, which all standbys and physical backups share.
    pub system: u64,
    pub id: u32,
    /// Where the timeline forked. Two standbys that are both promoted may choose the same id.
    pub start: Lsn,
}

/// A change's position in its transaction. Changes come in the order of their LSNs, and many may share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangePosition {
    pub lsn: Lsn,
    /// The number of changes at that LSN, up to and including this one.
    pub changes: u64,
}

impl ChangePosition {
    #[inline]
    pub fn add(&mut self, lsn: Lsn) {
        *self = Self { lsn, changes: if lsn == self.lsn { self.changes + 1 } else { 1 } };
    }
}

/// The position of the last event that was sent. From there to the offset, the stream had nothing to capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastEvent {
    /// A snapshot was taken, a stream began, or a message outside any transaction ended here.
    Start(Lsn),
    /// The commit record of the offset's transaction begins here.
    Commit(Lsn),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset {
    /// Every transaction that commits before it has been sent. If Debezium's offset lacks it, the slot's position is
    /// used.
    pub resume: Lsn,
    /// The end of the last commit, which `source.sequence` shows.
    pub last_commit: Lsn,
    /// The id of the last transaction that was begun.
    pub xid: u64,
    /// The last change that was sent, unless that transaction has ended.
    pub sent: Option<ChangePosition>,
    pub micros: i64,
    /// A snapshot has begun and not ended. Rows that were sent may be as old as this offset.
    pub is_in_snapshot: bool,
    /// Debezium and release 0.1 store neither of these.
    pub timeline: Option<Timeline>,
    pub last_event: Option<LastEvent>,
}

impl Offset {
    pub fn at(resume: Lsn, timeline: Option<Timeline>) -> Self {
        let last_event = Some(LastEvent::Start(resume));
        Self { resume, micros: runtime::now_ms() * 1000, timeline, last_event, ..Self::default() }
    }

    pub fn parse(json: &Json) -> Result<Self> {
        let number = |key: &str| offset_number(json, key);
        let lsn =
            number("lsn_proc")?.or(number("lsn")?).ok_or_else(|| Error::bad_config("the offset must have an 'lsn'"))?;
        let xid = number("txId")?;
        let has_ended = json["messageType"] == "COMMIT";
        // An offset with only an LSN, as an operator writes it, means that position.
        let commit = number("lsn_commit")?.or((xid.is_none() || has_ended).then_some(lsn));
        let sent = ChangePosition { lsn: Lsn(lsn), changes: number("lsn_events_processed")?.unwrap_or(0) };
        let timeline = match (number(SYSTEM)?, number(TIMELINE)?.map(u32::try_from), number(TIMELINE_START)?) {
            (Some(system), Some(Ok(id)), Some(start)) => Some(Timeline { system, id, start: Lsn(start) }),
            (None, None, None) => None,
            _ => {
                let keys = format!("{SYSTEM}, {TIMELINE} and {TIMELINE_START}");
                return Err(Error::bad_config(format!("the offset must have all of {keys}, or none")));
            }
        };
        let start = number(LAST_EVENT_START)?.map(Lsn).map(LastEvent::Start);
        Ok(Self {
            timeline,
            last_event: number(LAST_EVENT_COMMIT)?.map(Lsn).map(LastEvent::Commit).or(start),
            resume: Lsn(commit.unwrap_or(0)),
            last_commit: Lsn(number(LAST_COMMIT)?.or(number("lsn_commit")?).unwrap_or(0)),
            xid: xid.unwrap_or(0),
            sent: (xid.is_some() && !has_ended).then_some(sent),
            micros: match json["ts_usec"].as_i64() {
                Some(micros) => micros,
                None => number("ts_usec")?.unwrap_or(0) as i64,
            },
            is_in_snapshot: is_in_snapshot(json),
        })
    }

    /// Returns the LSN of the last change that was sent, or else the position to resume at.
    pub fn lsn(&self) -> Lsn {
        self.sent.map_or(self.resume, |sent| sent.lsn)
    }

    pub fn has_sent_nothing_from(&self, lsn: Lsn) -> bool {
        match self.last_event {
            Some(LastEvent::Commit(commit)) => commit < lsn,
            Some(LastEvent::Start(start)) => start <= lsn,
            None => self.sent.is_none() && self.resume <= lsn,
        }
    }

    pub fn to_json(self) -> Json {
        let mut json = json!({
            "lsn": self.lsn().0,
            "lsn_proc": self.lsn().0,
            "lsn_events_processed": self.sent.map_or(0, |sent| sent.changes),
            // Debezium only asks whether it is a BEGIN or a COMMIT.
            "messageType": if self.sent.is_some() { "UPDATE" } else { "COMMIT" },
            "txId": self.xid,
            "ts_usec": self.micros,
        });
        if !self.resume.is_none() {
            json["lsn_commit"] = self.resume.0.into();
        }
        if self.last_commit != self.resume {
            json[LAST_COMMIT] = self.last_commit.0.into();
        }
        if self.is_in_snapshot {
            json["snapshot"] = "INITIAL".into();
            json["snapshot_completed"] = false.into();
        }
        if let Some(Timeline { system, id, start }) = self.timeline {
            // The id is text, since it has more digits than JavaScript's numbers.
            json[SYSTEM] = system.to_string().into();
            json[TIMELINE] = id.into();
            json[TIMELINE_START] = start.0.into();
        }
        match self.last_event {
            Some(LastEvent::Commit(lsn)) => json[LAST_EVENT_COMMIT] = lsn.0.into(),
            Some(LastEvent::Start(lsn)) => json[LAST_EVENT_START] = lsn.0.into(),
            None => {}
        }
        json
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_offset_comes_back_as_it_was_stored(resume in 1..u64::MAX, numbers: [u64; 7], micros: i64, flags: [bool; 6], timeline: u32) {
            let offset = Offset {
                resume: Lsn(resume),
                last_commit: Lsn(if flags[0] { resume } else { numbers[0] }),
                xid: numbers[1],
                sent: flags[1].then_some(ChangePosition { lsn: Lsn(numbers[2]), changes: numbers[3] }),
                micros,
                is_in_snapshot: flags[2],
                timeline: flags[3].then_some(Timeline { system: numbers[4], id: timeline, start: Lsn(numbers[5]) }),
                last_event: flags[4].then_some(if flags[5] { LastEvent::Commit(Lsn(numbers[6])) } else { LastEvent::Start(Lsn(numbers[6])) }),
            };
            prop_assert_eq!(Offset::parse(&offset.to_json()), Ok(offset));
            prop_assert_eq!(Lsn::parse(&offset.resume.to_string()).unwrap(), offset.resume);
        }

        #[test]
        fn exactly_the_changes_that_were_sent_are_known_again(steps in prop::collection::vec(0..3u64, 1..40), cut in 0..40usize) {
            let mut lsn = 1;
            let mut sent = ChangePosition::default();
            let mut all = Vec::new();
            for step in steps {
                lsn += step;
                sent.add(Lsn(lsn));
                all.push(sent);
            }
            let cut = cut % all.len();
            prop_assert_eq!(all.iter().filter(|change| **change <= all[cut]).count(), cut + 1);
        }
    }

    #[test]
    fn debeziums_offsets_say_where_to_resume() {
        let resume = |json| {
            Offset::parse(&json)
                .map(|offset| (offset.resume.0, offset.sent.map(|sent| sent.lsn.0), offset.is_in_snapshot))
        };
        assert_eq!(
            resume(json!({ "lsn": 9, "lsn_proc": 9, "lsn_commit": 12, "txId": 3, "messageType": "INSERT" })),
            Ok((12, Some(9), false))
        );
        assert_eq!(
            resume(json!({ "lsn": 9, "txId": 3, "snapshot": true, "last_snapshot_record": true })),
            Ok((0, Some(9), false))
        );
        assert_eq!(
            resume(json!({ "lsn": 9, "txId": 3, "snapshot": "INITIAL", "snapshot_completed": false })),
            Ok((0, Some(9), true))
        );
        assert_eq!(resume(json!({ "lsn": "9" })), Ok((9, None, false)));
        assert!(resume(json!({ "lsn": "0/16B3748" })).is_err());
    }
}
