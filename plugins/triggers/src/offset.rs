//! How far the queue has been sent.

use ferrule_sdk::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset {
    /// It tells these pages from those of an earlier installation of the triggers.
    pub installation: i64,
    /// The last page that has been sent completely.
    pub page: i64,
    /// The id of the last change that has been sent of the page after that, or 0.
    pub change: i64,
    /// It identifies the attempt at a snapshot, if one has begun and not ended.
    pub snapshot: Option<i64>,
}

impl Offset {
    pub fn parse(json: &Json) -> Result<Self> {
        let number = |key: &str| match json[key].as_i64() {
            Some(number @ 0..) => Ok(number),
            None if key == "change" && json[key].is_null() => Ok(0),
            _ => Err(Error::bad_config(format!("the offset's {key} must be a whole number"))),
        };
        Ok(Self {
            installation: number("installation")?,
            page: number("page")?,
            change: number("change")?,
            snapshot: json["attempt"].as_i64(),
        })
    }

    /// The last page of which anything has been sent.
    pub fn last_page(self) -> i64 {
        self.page.saturating_add((self.change > 0).into())
    }

    pub fn to_json(self) -> Json {
        let mut json = json!({ "installation": self.installation, "page": self.page, "change": self.change });
        if let Some(attempt) = self.snapshot {
            json["snapshot"] = "INITIAL".into();
            json["attempt"] = attempt.into();
        }
        json
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_comes_back_as_it_was_stored() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..1000 {
            let [installation, page, change, attempt] = [(); 4].map(|()| random.i64(0..) >> random.u32(..64));
            let offset = Offset { installation, page, change, snapshot: random.bool().then_some(attempt) };
            assert_eq!(Offset::parse(&offset.to_json()), Ok(offset));
        }
        assert!(Offset::parse(&json!({ "installation": 1, "page": -1 })).unwrap_err().message.contains("page"));
    }
}
