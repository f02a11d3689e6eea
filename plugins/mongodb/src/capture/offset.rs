//! The offset, which has Debezium's form.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_bson::{Bson, Document, Raw};
use ferrule_lib_events::is_in_snapshot;
use ferrule_sdk::prelude::*;

const TOKEN: &str = "resume_token";
/// A token's data starts with this byte, in hexadecimal, and then its timestamp.
const TIMESTAMP_TAG: &str = "82";

#[derive(Clone, Default)]
pub struct Offset {
    /// The resume token as BSON. Without one, the stream starts at `time`.
    pub token: Option<Vec<u8>>,
    /// The BSON timestamp of the position, or 0 if it has none yet.
    pub time: u64,
    pub is_in_snapshot: bool,
}

fn time_of(token: Raw<'_>) -> Option<u64> {
    u64::from_str_radix(token.text("_data")?.strip_prefix(TIMESTAMP_TAG)?.get(..16)?, 16).ok()
}

/// Debezium before 2.7 stored only the token's data, which is hexadecimal.
fn parse_token(text: &str) -> Option<Vec<u8>> {
    let whole = BASE64_STANDARD.decode(text).ok().filter(|bytes| Raw::new(bytes).is_ok());
    let token = whole.or_else(|| Document::of("_data", text).to_bytes().ok())?;
    time_of(Raw::new(&token).ok()?).map(|_| token)
}

impl Offset {
    pub fn parse(json: &Json) -> Result<Self> {
        let number = |key| {
            json[key]
                .as_i64()
                .or_else(|| json[key].as_str()?.parse().ok())
                .and_then(|number| u32::try_from(number).ok())
        };
        let time = u64::from(number("sec").unwrap_or(0)) << 32 | u64::from(number("ord").unwrap_or(0));
        let mut offset = Self { token: None, time, is_in_snapshot: is_in_snapshot(json) };
        if !json[TOKEN].is_null() {
            let token = json[TOKEN].as_str().and_then(parse_token);
            offset.move_to(Raw::new(
                &token.ok_or_else(|| Error::bad_config(format!("the offset's {TOKEN} is not a resume token")))?,
            )?);
        }
        if offset.time == 0 && !offset.is_in_snapshot {
            return Err(Error::bad_config(format!("the offset must have a {TOKEN}, or sec and ord")));
        }
        Ok(offset)
    }

    pub fn to_json(&self) -> Json {
        let mut json = json!({ "sec": self.time >> 32, "ord": self.time as u32 });
        if self.is_in_snapshot {
            json["initsync"] = true.into();
        }
        if let Some(token) = &self.token {
            json[TOKEN] = BASE64_STANDARD.encode(token).into();
        }
        json
    }

    pub fn move_to(&mut self, token: Raw<'_>) {
        token.as_bytes().clone_into(self.token.get_or_insert_default());
        self.time = time_of(token).unwrap_or(self.time);
    }

    /// Returns the change stream's option that starts it here. Unlike `resumeAfter`, it also passes a dropped collection.
    pub fn start_option(&self) -> Result<(String, Bson)> {
        Ok(match &self.token {
            Some(token) => ("startAfter".into(), Document::read(Raw::new(token)?)?.into()),
            None => ("startAtOperationTime".into(), Bson::timestamp(self.time)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_debeziums_offset_is_read() {
        let old = Offset::parse(&json!({ "sec": -1, "ord": -1, TOKEN: "8200000009000000022B0229296E04" })).unwrap();
        assert_eq!(old.time, 9 << 32 | 2);
        assert_eq!(Offset::parse(&old.to_json()).unwrap().token, old.token);
        assert_eq!(Offset::parse(&json!({ "sec": "9", "ord": 2 })).unwrap().time, old.time);
        assert!(Offset::parse(&json!({ "sec": -1, "ord": -1, "initsync": true })).unwrap().is_in_snapshot);
        for wrong in [json!({}), json!({ "sec": -1, "ord": -1 }), json!({ "sec": 9, TOKEN: "x" })] {
            assert!(Offset::parse(&wrong).is_err(), "{wrong}");
        }
    }
}
