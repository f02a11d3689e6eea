//! Positions in Db2's log, and offsets in Debezium's form.

use std::fmt;

use ferrule_lib_events::is_in_snapshot;
use ferrule_sdk::odbc::Datum as Sql;
use ferrule_sdk::prelude::*;
use jiff::civil::DateTime;

/// A log sequence number: sixteen bytes, compared as one unsigned number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(u128);

impl Lsn {
    /// As an intent, this comes after every change of its commit.
    pub const LAST: Self = Self(u128::MAX);

    fn new(bytes: &[u8]) -> Option<Self> {
        Some(Self(u128::from_be_bytes(bytes.try_into().ok()?)))
    }

    /// Null and empty values come before all others.
    pub fn read(value: &Sql) -> Result<Self> {
        let bytes = value.bytes();
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        Self::new(bytes).ok_or_else(|| {
            Error::fatal(format!(
                "a sequence number has {} bytes, and not 16. Finish migrating Capture's tables, so that IBMSNAP_CAPPARMS has COMPATIBILITY 1001 or later",
                bytes.len()
            ))
        })
    }

    /// Parses the text that an offset has under `key`.
    pub fn parse(key: &str, text: &str) -> Result<Self> {
        if text == "NULL" {
            return Ok(Self::default());
        }
        let lsn = hex::decode(text.replace(':', "")).ok().and_then(|bytes| Self::new(&bytes));
        lsn.ok_or_else(|| Error::bad_config(format!("the offset's {key} must have 16 bytes, as 32 hexadecimal digits")))
    }

    pub fn is_none(self) -> bool {
        self.0 == 0
    }
}

impl From<Lsn> for Sql {
    fn from(lsn: Lsn) -> Self {
        Self::Bytes(lsn.0.to_be_bytes().into())
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}:{:08x}:{:016x}", self.0 >> 96, (self.0 >> 64) as u32, self.0 as u64)
    }
}

/// Where a change is in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition {
    /// The sequence number of its transaction's commit.
    pub commit: Lsn,
    /// The sequence number of the change itself.
    pub intent: Lsn,
}

impl LogPosition {
    /// The position after all changes of this commit.
    pub fn after(commit: Lsn) -> Self {
        Self { commit, intent: Lsn::LAST }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset {
    /// Every change up to this position has been sent.
    pub position: LogPosition,
    /// How many rows of a change table the last event took: 2 for an update, and otherwise 1.
    pub serial: u64,
    /// No unread change was committed before this time, on the server's clock.
    pub time: Option<DateTime>,
    pub is_in_snapshot: bool,
}

impl Offset {
    pub fn parse(json: &Json) -> Result<Self> {
        let lsn = |key: &str| match &json[key] {
            Json::Null if key == "change_lsn" => Ok(Lsn::default()),
            value => Lsn::parse(key, value.as_str().unwrap_or_default()),
        };
        Ok(Self {
            position: LogPosition { commit: lsn("commit_lsn")?, intent: lsn("change_lsn")? },
            serial: json["event_serial_no"].as_u64().unwrap_or(0),
            time: json["synchtime"].as_str().and_then(|text| text.parse().ok()),
            is_in_snapshot: is_in_snapshot(json),
        })
    }

    pub fn to_json(self) -> Json {
        let text = |lsn: Lsn| if lsn.is_none() { "NULL".into() } else { lsn.to_string() };
        let mut json = json!({
            "commit_lsn": text(self.position.commit),
            "change_lsn": text(self.position.intent),
            "event_serial_no": self.serial,
        });
        if let Some(time) = self.time {
            json["synchtime"] = time.to_string().into();
        }
        if self.is_in_snapshot {
            json["snapshot"] = "INITIAL".into();
            json["snapshot_completed"] = false.into();
        }
        json
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_comes_back_as_it_was_stored_and_its_text_sorts_as_its_bytes_do() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let [commit, intent] = [(); 2].map(|()| Lsn(random.u128(..) >> random.u32(..128)));
            let time = random.bool().then(|| DateTime::constant(2026, 1, 2, 3, 4, 5, 6000));
            let offset = Offset {
                position: LogPosition { commit, intent },
                serial: random.u64(..3),
                time,
                is_in_snapshot: random.bool(),
            };
            assert_eq!(Offset::parse(&offset.to_json()), Ok(offset));
            assert_eq!(
                commit.to_string().cmp(&intent.to_string()),
                Sql::from(commit).bytes().cmp(Sql::from(intent).bytes())
            );
        }
    }

    #[test]
    fn only_sixteen_bytes_are_a_sequence_number() {
        let parse = |text: &str| Offset::parse(&json!({ "commit_lsn": text })).map(|offset| offset.position.commit);
        assert_eq!(
            parse("00000000:00001A5f:000000000005b0c3").unwrap().to_string(),
            "00000000:00001a5f:000000000005b0c3"
        );
        assert!(
            parse("NULL").unwrap().is_none()
                && parse("00000027:00000758:0003").is_err()
                && Offset::parse(&json!({})).is_err()
        );
        assert!(Lsn::read(&Sql::Bytes(vec![1; 10])).unwrap_err().message.contains("10 bytes"));
    }
}
