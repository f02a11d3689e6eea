//! The `source` block of a transaction's rows, which differ only in their LSN.

use ferrule_plugin_lib::capture::put;
use ferrule_sdk::model::msgpack::Item;

use crate::capture::{Capture, LsnPlaces, Origin};
use crate::catalogue::Listed;

#[derive(Default)]
pub struct SourceBlock {
    pub bytes: Vec<u8>,
    /// The table and the `xmin` that it was made for.
    made_for: Option<(u32, Option<i64>)>,
    places: LsnPlaces,
    packed_lsn: Vec<u8>,
}

impl SourceBlock {
    /// After any message but a change.
    pub fn forget(&mut self) {
        self.made_for = None;
    }

    #[inline]
    pub fn fill(&mut self, capture: &Capture, oid: u32, table: &Listed, origin: Origin<'_>) {
        if self.made_for == Some((oid, origin.xmin)) && !origin.lsn.is_none() {
            let mut digits = itoa::Buffer::new();
            let (digits, LsnPlaces { text, number }) = (digits.format(origin.lsn.0).as_bytes(), &self.places);
            self.packed_lsn.clear();
            put(&mut self.packed_lsn, Item::Int64(origin.lsn.0 as i64));
            if (digits.len(), self.packed_lsn.len()) == (text.len(), number.len()) {
                self.bytes[text.clone()].copy_from_slice(digits);
                self.bytes[number.clone()].copy_from_slice(&self.packed_lsn);
                return;
            }
        }
        self.places = capture.put_source(&mut self.bytes, Some(table), origin);
        self.made_for = Some((oid, origin.xmin)).filter(|_| !origin.lsn.is_none());
    }
}
