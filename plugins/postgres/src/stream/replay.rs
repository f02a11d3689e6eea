//! Checks that the WAL before the offset is still the one that was read.
//!
//! A server that is restored from a copy of its files keeps its timeline, and writes other changes at the same LSNs.
//! Its slot is then behind the offset. So whenever the slot is behind, the stream starts at the last transaction that
//! was sent, or else at the slot. That transaction must come again, and no other before the offset.

use super::pgoutput::Message;
use crate::offset::{LastEvent, Lsn, Offset};

pub struct Replay {
    /// Where the stream must start.
    pub start: Lsn,
    /// The commit of the transaction that must come first.
    awaited: Option<Lsn>,
    offset: Offset,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The message has been sent before.
    Skip,
    /// The message is to be handled, and the replay goes on.
    Handle,
    /// The message is to be handled, and so are all that follow.
    Done,
    Diverged,
}

impl Replay {
    /// Returns `None` if the slot has confirmed all that could be checked.
    pub fn new(offset: Offset, confirmed: Lsn) -> Option<Self> {
        let (LastEvent::Start(last_event) | LastEvent::Commit(last_event)) = offset.last_event?;
        let awaited =
            (offset.last_event == Some(LastEvent::Commit(last_event)) && last_event >= confirmed).then_some(last_event);
        let start = last_event.max(confirmed).min(offset.resume);
        (start < offset.resume || awaited.is_some()).then_some(Self { start, awaited, offset })
    }

    /// The server has sent all that commits before `lsn`.
    pub fn check_keepalive(&self, lsn: Lsn) -> Verdict {
        match self.awaited {
            Some(commit) if lsn > commit => Verdict::Diverged,
            None if lsn >= self.offset.resume => Verdict::Done,
            _ => Verdict::Handle,
        }
    }

    pub fn check_message(&mut self, message: &Message<'_>) -> Verdict {
        let Offset { resume, xid: known_xid, micros: known_micros, .. } = self.offset;
        match *message {
            Message::Begin { commit, micros, xid } => match self.awaited.take() {
                Some(awaited) if (commit, micros, xid.into()) != (awaited, known_micros, known_xid) => {
                    Verdict::Diverged
                }
                _ if commit >= resume => Verdict::Done,
                Some(_) => Verdict::Skip,
                None => Verdict::Diverged,
            },
            Message::NonTransactional { end, .. } if end > resume && self.awaited.is_none() => Verdict::Done,
            Message::NonTransactional { .. } => Verdict::Diverged,
            // The server describes each table and type only once.
            Message::Relation(_) | Message::Type { .. } => Verdict::Handle,
            Message::Change(_) | Message::Origin { .. } | Message::Commit { .. } => Verdict::Skip,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replay(confirmed: u64) -> Option<Replay> {
        let last_event = Some(LastEvent::Commit(Lsn(20)));
        Replay::new(Offset { resume: Lsn(50), xid: 7, micros: 9, last_event, ..Offset::default() }, Lsn(confirmed))
    }

    fn begin(commit: u64, micros: i64) -> Message<'static> {
        Message::Begin { commit: Lsn(commit), micros, xid: 7 }
    }

    #[test]
    fn only_the_last_transaction_that_was_sent_may_come_before_the_offset() {
        let mut same = replay(10).unwrap();
        assert_eq!((same.start, same.check_keepalive(Lsn(20))), (Lsn(20), Verdict::Handle));
        assert_eq!(
            [same.check_message(&begin(20, 9)), same.check_message(&begin(50, 11))],
            [Verdict::Skip, Verdict::Done]
        );
        assert_eq!(replay(10).unwrap().check_message(&begin(20, 8)), Verdict::Diverged);
        assert_eq!(replay(10).unwrap().check_keepalive(Lsn(21)), Verdict::Diverged);
        assert_eq!(replay(30).unwrap().check_message(&begin(40, 11)), Verdict::Diverged);
        assert_eq!(replay(30).unwrap().check_keepalive(Lsn(50)), Verdict::Done);
        assert!(replay(50).is_none());
    }
}
