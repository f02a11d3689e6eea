//! The connector's position in the binlog, in the form of Debezium's offsets.

pub mod gtids;

use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use ferrule_lib_events::{is_in_snapshot, offset_number};
use ferrule_sdk::prelude::*;

use self::gtids::{Gtid, Gtids};

/// Each binlog file starts with four magic bytes.
pub const FIRST_EVENT_POSITION: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coordinates {
    pub file: Rc<str>,
    pub position: u64,
}

/// How much of the transaction at the offset's coordinates has been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionProgress {
    /// The number of whole events, counting from its BEGIN.
    pub events: u64,
    /// The number of rows of the event after those.
    pub rows: u64,
    /// Debezium counts a compressed transaction as one event, so ours are kept under keys that it ignores.
    pub is_compressed: bool,
    /// The bytes of rows in the whole events. Another server may cut the same rows into other events.
    pub row_bytes: u64,
}

/// Says which binlog the coordinates are in. Its keys start with `log_`, and Debezium ignores them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BinlogIdentity {
    /// It is `None` in an offset from Debezium, an operator or release 0.1.
    pub server: Option<Rc<str>>,
    /// When the file was created, in seconds since 1970, or 0 if that is not known.
    pub file_created: u32,
    /// The event that ended the last transaction, if that is in the same file.
    pub last_event: Option<EventMark>,
    /// The GTID of the transaction that has been sent in part.
    pub open_gtid: Option<Gtid>,
}

/// Enough of an event to recognise it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventMark {
    pub position: u64,
    pub checksum: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offset {
    pub coordinates: Coordinates,
    pub identity: BinlogIdentity,
    /// The GTIDs of all transactions before the coordinates, if each had one.
    pub gtids: Option<Gtids>,
    pub sent: TransactionProgress,
    pub server_id: u32,
    pub seconds: i64,
    /// A snapshot has begun and not ended. Rows that were sent may be as old as this offset.
    pub is_in_snapshot: bool,
}

impl Coordinates {
    /// Compares the names by length first, since a file's number can outgrow its six digits.
    pub fn order(&self, other: &Self) -> Ordering {
        (self.file.len(), &self.file, self.position).cmp(&(other.file.len(), &other.file, other.position))
    }
}

impl fmt::Display for Coordinates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.position)
    }
}

impl Offset {
    pub fn parse(json: &Json) -> Result<Self> {
        let number = |key: &str| offset_number(json, key).map(Option::unwrap_or_default);
        let file = json["file"]
            .as_str()
            .ok_or_else(|| Error::bad_config("the offset must name a binlog 'file', and its 'pos'"))?;
        let is_compressed = !json["payload_event"].is_null();
        let [events, rows] = sent_keys(is_compressed).map(number);
        let last_event = EventMark { position: number("log_last_pos")?, checksum: number("log_last_crc")? as u32 };
        let identity = BinlogIdentity {
            server: json["log_server"].as_str().map(Into::into),
            file_created: number("log_created")? as u32,
            last_event: Some(last_event).filter(|event| event.position > 0),
            open_gtid: json["log_open_gtid"].as_str().and_then(Gtid::parse),
        };
        // An operator who names another file may have left the other keys as they were.
        let identity = if json["log_file"] == file { identity } else { BinlogIdentity::default() };
        let gtids = match json["gtids"].as_str() {
            Some("") if identity.server.is_some() => Some(Gtids::EMPTY),
            text => text.and_then(Gtids::parse),
        };
        Ok(Self {
            coordinates: Coordinates { file: file.into(), position: number("pos")?.max(FIRST_EVENT_POSITION) },
            identity,
            gtids,
            sent: TransactionProgress {
                events: events?,
                rows: rows?,
                is_compressed,
                row_bytes: number("log_row_bytes")?,
            },
            server_id: number("server_id")? as u32,
            seconds: number("ts_sec")? as i64,
            is_in_snapshot: is_in_snapshot(json),
        })
    }

    /// Whether every change before `other` is also before this offset.
    pub fn covers(&self, other: &Self) -> bool {
        match (&self.gtids, &other.gtids) {
            (Some(own), Some(wanted)) => own.covers(wanted),
            _ => self.identity.server == other.identity.server && self.coordinates.order(&other.coordinates).is_ge(),
        }
    }

    pub fn to_json(&self) -> Json {
        let mut json =
            json!({ "ts_sec": self.seconds, "file": *self.coordinates.file, "pos": self.coordinates.position });
        let [events, rows] = sent_keys(self.sent.is_compressed);
        let BinlogIdentity { server, file_created, last_event, open_gtid } = &self.identity;
        let numbers = [
            (events, self.sent.events),
            (rows, self.sent.rows),
            ("server_id", self.server_id.into()),
            ("log_row_bytes", self.sent.row_bytes),
            ("log_created", (*file_created).into()),
            ("log_last_pos", last_event.map_or(0, |event| event.position)),
            ("log_last_crc", last_event.map_or(0, |event| event.checksum.into())),
        ];
        for (key, number) in numbers.into_iter().filter(|(_, number)| *number > 0) {
            json[key] = number.into();
        }
        if let Some(server) = server {
            json["log_server"] = (**server).into();
            json["log_file"] = (*self.coordinates.file).into();
        }
        if let Some(gtid) = open_gtid {
            json["log_open_gtid"] = gtid.to_string().into();
        }
        if let Some(gtids) = &self.gtids {
            json["gtids"] = gtids.to_string().into();
        }
        if self.is_in_snapshot {
            json["snapshot"] = "INITIAL".into();
        }
        json
    }
}

fn sent_keys(is_compressed: bool) -> [&'static str; 2] {
    if is_compressed { ["payload_event", "payload_row"] } else { ["event", "row"] }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_offset_comes_back_as_it_was_stored(position in 4..u64::MAX, events in 1..9u64, rows in 0..3u64, flags: [bool; 4], checksum: u32) {
            let identity = BinlogIdentity {
                server: Some("7".into()),
                file_created: checksum / 2,
                last_event: Some(EventMark { position: position - 1, checksum }),
                open_gtid: Gtid::parse("0-1-6"),
            };
            let offset = Offset {
                coordinates: Coordinates { file: "binlog.000001".into(), position },
                gtids: Gtids::parse("0-1-5,1-2-3").filter(|_| flags[0]),
                sent: TransactionProgress { events, rows, is_compressed: flags[1], row_bytes: rows * 9 },
                identity: if flags[3] { identity } else { BinlogIdentity::default() },
                is_in_snapshot: flags[2],
                ..Offset::default()
            };
            prop_assert_eq!(Offset::parse(&offset.to_json()), Ok(offset));
        }
    }

    #[test]
    fn each_of_debeziums_marks_for_an_unfinished_snapshot_is_known() {
        let is_unfinished =
            |mark: Json| Offset::parse(&json!({ "file": "b.1", "snapshot": mark })).unwrap().is_in_snapshot;
        assert_eq!(
            [json!("INITIAL"), json!(true), json!("true"), json!("INCREMENTAL"), json!(null)].map(is_unfinished),
            [true, true, true, false, false]
        );
    }
}
