//! What becomes of each generation's changes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ferrule_lib_capture_odbc::{CapturedTable, Decoder, Scan};
use ferrule_sdk::prelude::*;

use super::images::Image;
use crate::capture::Capture;
use crate::catalogue::Inventory;
use crate::dialect::Generation;

/// For how long two rows of a table may have the same key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyOverlap {
    Never,
    InStatement,
    InTransaction,
}

/// What had been sent of a table when the plan was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SentBefore {
    /// The snapshot holds the effect of the table's waiting changes, so those need not be sent.
    NothingAndSnapshotFollows,
    Nothing,
    Something,
}

pub struct Route {
    pub generation: Generation,
    /// The decoder for the table as it is now, if it exists and is captured.
    pub current: Option<Rc<Decoder>>,
    /// The decoder for the table as it was, if that differs. An error here matters only if a change needs it.
    earlier: Option<Result<Rc<Decoder>>>,
    pub sent_before: SentBefore,
    /// This is not the table's working generation.
    pub is_superseded: bool,
    pub key_overlap: KeyOverlap,
}

/// Makes the route of each generation. `scan` is the snapshot that is about to begin, which may be of no tables.
pub fn routes(capture: &Capture, found: &Inventory, tables: &[CapturedTable], scan: &Scan) -> BTreeMap<i64, Route> {
    let settings = &capture.settings;
    let decoders = BTreeMap::from_iter(tables.iter().map(|table| (table.decoder.name(), &table.decoder)));
    let scanned = BTreeSet::from_iter(scan.tables().map(Decoder::name));
    let route = |generation: &Generation| {
        let table = &generation.table;
        let name = table.name();
        let current = decoders.get(name.as_str()).copied().cloned();
        let is_superseded = found.working.get(&name) != Some(&generation.number);
        // The masks name today's columns, and would miss one that had another name then.
        let may_leak = current.is_some() && settings.rules.hides_columns();
        let has_earlier = is_superseded && !may_leak && settings.captures(&table.schema, &table.table);
        let key_overlap = match capture.triggers.dialect.sql().deferred_keys_query {
            _ if !settings.rules.is_strict || current.is_none() => KeyOverlap::Never,
            None => KeyOverlap::InStatement,
            Some(_) if found.deferred_keys.contains(&name) => KeyOverlap::InTransaction,
            Some(_) => KeyOverlap::Never,
        };
        let sent_before = match capture.state.get(&name) {
            Some(_) => SentBefore::Something,
            None if scanned.contains(name.as_str()) => SentBefore::NothingAndSnapshotFollows,
            None => SentBefore::Nothing,
        };
        let earlier = has_earlier.then(|| Decoder::new(settings, &capture.events, table.clone()));
        Route { generation: generation.clone(), current, earlier, sent_before, is_superseded, key_overlap }
    };
    found.generations.iter().map(|(number, generation)| (*number, route(generation))).collect()
}

impl Route {
    pub fn is_captured(&self) -> bool {
        self.current.is_some() || self.earlier.is_some()
    }

    /// The decoder with today's columns, unless the images fit only the earlier ones. The route must be captured.
    pub fn decoder(&self, images: &[Option<Image<'_>>]) -> Result<&Rc<Decoder>> {
        let fits = |decoder: &Decoder| images.iter().flatten().all(|image| image.fits(decoder));
        match (&self.current, &self.earlier) {
            (Some(current), Some(Ok(earlier))) if !fits(current) && fits(earlier) => Ok(earlier),
            (Some(current), _) => Ok(current),
            (None, earlier) => earlier.as_ref().expect("the route is captured").as_ref().map_err(Error::clone),
        }
    }
}
