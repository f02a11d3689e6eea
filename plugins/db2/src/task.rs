//! Decides what comes next: a snapshot, or the stream. After a lost connection it decides anew.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_plugin_lib::capture::polled::{Capture, Decoder, FORMAT, Scan, Settings, Shape, Stored, table_key};
use ferrule_plugin_lib::capture::{Placeholder, optional, put};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::dialect::{Db2, LARGE_TYPES};
use crate::feed::check_shape;
use crate::offset::{Lsn, Offset, Place};
use crate::register::{Control, Register};
use crate::stream::{Followed, Followee, Halt, Range, lost, verify};

enum Phase {
    Planning,
    Snapshot(Box<Scan>),
    /// With where the last range ended.
    Streaming(Option<Box<Range>>, Lsn),
}

pub struct Task {
    capture: Capture,
    control: Control,
    placeholder: Placeholder,
    session: Option<Session>,
    phase: Phase,
    offset: Option<Offset>,
    checkpointed: Option<Offset>,
    pub durable: Option<Offset>,
    /// Although one has been completed before.
    wants_snapshot: bool,
    /// The captured tables, registered or not, with their estimated rows.
    decoders: BTreeMap<String, (Rc<Decoder>, u64)>,
    followed: Followed,
    /// Each followed table's `since`, as it is stored. `None` if the offset is not ours, which is taken to have followed all.
    stored: Option<BTreeMap<String, Lsn>>,
    is_state_stale: bool,
    check_at: Duration,
}

fn warn(message: String) {
    runtime::log(Level::Warn, message);
}

impl Task {
    pub fn new(config: &Config) -> Result<Self> {
        let fields = vec![("change_lsn", optional(Type::String)), ("commit_lsn", optional(Type::String))];
        let mut capture = Capture::new(Settings::new::<Db2>(config)?, fields);
        let Stored { offset, tables } = Stored::read(&capture)?;
        let offset = offset.as_ref().map(Offset::parse).transpose()?;
        let since = |(name, value): (String, Vec<u8>)| {
            Ok((name, Offset::parse(&json!({ "commit_lsn": String::from_utf8_lossy(&value) }))?.place.commit))
        };
        let stored = tables.map(|tables| tables.into_iter().map(since).collect::<Result<_>>()).transpose()?;
        let wants_snapshot = capture.settings.snapshot.mode.is_repeated;
        if wants_snapshot || offset.is_none_or(|offset| offset.is_in_snapshot) {
            capture.rest(capture.settings.snapshot.delay);
        }
        let (session, decoders, followed, check_at) = Default::default();
        Ok(Self {
            control: Control::new(config)?,
            placeholder: Placeholder::new(config)?,
            phase: Phase::Planning,
            checkpointed: offset,
            durable: offset,
            is_state_stale: false,
            capture,
            session,
            offset,
            wants_snapshot,
            decoders,
            followed,
            stored,
            check_at,
        })
    }

    pub fn run(&mut self, out: &mut SourceBatch) -> Result<()> {
        if self.capture.is_resting() {
            return Ok(());
        }
        let session = self.session.take().map_or_else(|| self.capture.settings.connect::<Db2>(), Ok);
        let advanced = session.and_then(|mut session| {
            match self.advance(&mut session, out) {
                Ok(()) => {}
                Err(Halt::Altered) => self.phase = Phase::Planning,
                Err(Halt::Lost(error)) if self.capture.settings.snapshot.mode.replaces_lost_log => {
                    runtime::count("log_gaps", 1);
                    warn(format!(
                        "taking a new snapshot, in which rows that were deleted meanwhile do not show: {error}"
                    ));
                    (self.offset, self.phase) = (None, Phase::Planning);
                    self.followed.clear();
                }
                Err(Halt::Lost(error) | Halt::Failed(error)) => return Err(error),
            }
            self.session = Some(session);
            Ok(())
        });
        self.checkpoint(out);
        advanced.map_err(|error| (self.phase = Phase::Planning, self.capture.failed(error)).1)
    }

    fn checkpoint(&mut self, out: &mut SourceBatch) {
        let Some(offset) =
            self.offset.filter(|_| self.offset != self.checkpointed || self.is_state_stale || !out.is_empty())
        else {
            return;
        };
        let mut checkpoint = out.checkpoint(&self.capture.settings.rules.partition(), &offset.to_json());
        self.checkpointed = self.offset;
        if std::mem::take(&mut self.is_state_stale) {
            let new = BTreeMap::from_iter(self.followed.iter().map(|(name, table)| (name.clone(), table.since)));
            let old = self.stored.replace(new.clone()).unwrap_or_default();
            for name in old.keys().filter(|name| !new.contains_key(*name)) {
                checkpoint = checkpoint.delete(&table_key(name));
            }
            for (name, since) in new.iter().filter(|(name, since)| old.get(*name) != Some(since)) {
                checkpoint = checkpoint.put(&table_key(name), since.to_string());
            }
            checkpoint.put(FORMAT.0, FORMAT.1);
        }
    }

    fn advance(&mut self, session: &mut Session, out: &mut SourceBatch) -> Result<(), Halt> {
        let (Phase::Snapshot(_) | Phase::Streaming(..), Some(offset)) = (&self.phase, &mut self.offset) else {
            return self.plan(session);
        };
        let settings = self.capture.settings.clone();
        match &mut self.phase {
            Phase::Planning => {}
            // If its start were lost, so would be the deletes of the rows that it has sent.
            Phase::Snapshot(_) if self.durable != Some(*offset) => runtime::wait(settings.poll_interval),
            Phase::Snapshot(scan) => {
                if scan.poll::<Db2>(&mut self.capture, session, out)? {
                    (offset.is_in_snapshot, self.wants_snapshot, self.phase) = (false, false, Phase::Planning);
                    self.capture.rest(settings.snapshot.streaming_delay);
                }
            }
            Phase::Streaming(None, _) if runtime::monotonic() >= self.check_at => self.survey(session)?,
            Phase::Streaming(slot, read_to) => {
                if slot.is_none() {
                    let register = self.control.read(session)?;
                    if register.end <= *read_to || register.end < offset.place.commit {
                        return Ok(self.capture.streamed(session, out, None)?);
                    }
                    *slot = Some(Range::open(&self.control, session, &self.followed, offset, &register)?.into());
                    slot.iter_mut().try_for_each(|range| range.fill(session, &self.followed, offset))?;
                } else if let Some(range) = slot.as_mut().filter(|range| range.is_low()) {
                    range.fill(session, &self.followed, offset)?;
                }
                let now = verify(&self.control, session, &self.followed, offset)?.now;
                let lag_ms = offset.time.map_or(0, |time| now.duration_since(time).as_millis().max(0) as u64);
                if let Some(range) = slot
                    && range.send(&mut self.capture, &self.placeholder, offset, out)?
                {
                    (*read_to, *slot) = (range.end(), None);
                }
                let has_news = slot.is_some() || !out.is_empty();
                self.capture.streamed(session, out, has_news.then_some(lag_ms))?;
            }
        }
        Ok(())
    }

    fn plan(&mut self, session: &mut Session) -> Result<(), Halt> {
        let (mode, register) = (self.capture.settings.snapshot.mode, self.control.read(session)?);
        if register.end.is_none() && mode.streams {
            return Err(Error::retriable("IBMSNAP_REGISTER has no position yet. Start Capture").into());
        } else if let Some(offset) = self.offset.filter(|offset| offset.place.commit > register.end) {
            let cause = format!("Capture has come only to {}, as after a restore of the database", register.end);
            return Err(Halt::Lost(lost("any table", &offset, &cause)));
        }
        self.survey(session)?;
        // The changes since the first attempt follow, so a row that was sent then and deleted since does not stay.
        let start = Place { commit: register.end, intent: Lsn::LAST };
        let offset =
            self.offset.get_or_insert(Offset { place: start, serial: 1, time: register.time, is_in_snapshot: true });
        offset.is_in_snapshot = (offset.is_in_snapshot || self.wants_snapshot) && mode.sends_rows;
        self.phase = if offset.is_in_snapshot {
            let mut source_end = Vec::new();
            [Item::Null, Item::String(&offset.place.commit.to_string())]
                .into_iter()
                .for_each(|item| put(&mut source_end, item));
            Phase::Snapshot(
                Scan::new(
                    &self.capture,
                    self.decoders.values().cloned().collect(),
                    runtime::now_ms() * 1000,
                    source_end,
                )
                .into(),
            )
        } else if mode.streams {
            Phase::Streaming(None, Lsn::default())
        } else {
            (self.capture.finish("finished"), Phase::Planning).1
        };
        Ok(())
    }

    /// Reads the catalogue, and checks each table against its registration.
    fn survey(&mut self, session: &mut Session) -> Result<(), Halt> {
        let (settings, Register { tables: mut registered, .. }) =
            (self.capture.settings.clone(), self.control.read(session)?);
        let change_tables =
            std::collections::BTreeSet::from_iter(registered.values().map(|own| own.change_table.name()));
        let is_own = |schema: &str, table: &str| {
            self.control.own_schemas.iter().any(|own| own.eq_ignore_ascii_case(schema))
                || change_tables.contains(&format!("{schema}.{table}"))
        };
        let listed =
            Shape::list::<Db2>(session, |schema, table| !is_own(schema, table) && settings.captures(schema, table))?;
        let mut decoders = BTreeMap::new();
        for (shape, rows) in listed {
            let (name, known) =
                (shape.name(), self.decoders.get(&shape.name()).filter(|(known, _)| known.shape == shape));
            let decoder = known.map_or_else(
                || Decoder::new::<Db2>(&self.capture, shape).map(Rc::new),
                |(known, _)| Ok(known.clone()),
            )?;
            match registered.get(&name) {
                _ if known.is_some() || !settings.snapshot.mode.streams => {}
                None => warn(format!(
                    "{name} is not registered with Capture, so its changes are not sent. Call ASNCDC.ADDTABLE"
                )),
                Some(own) if own.state != "A" => warn(format!(
                    "{name} has the state '{}' in IBMSNAP_REGISTER, so Capture is not following it",
                    own.state
                )),
                Some(own) if !own.splits_updates && own.before_prefix.is_empty() => {
                    warn(format!(
                        "updates of {name} have no old row, so a change of its key leaves the old one. Set CHG_UPD_TO_DEL_INS to 'Y'"
                    ));
                }
                Some(_) if decoder.columns().any(|(column, _)| LARGE_TYPES.contains(&column.type_name.as_str())) => {
                    warn(format!(
                        "change tables hold no LOB or XML values, so changes of {name} have unavailable.value.placeholder for them"
                    ));
                }
                Some(_) => {}
            }
            decoders.insert(name, (decoder, rows));
        }
        registered.retain(|name, _| decoders.contains_key(name) && settings.snapshot.mode.streams);
        Shape::describe::<Db2>(session, registered.values_mut().map(|own| &mut own.change_table))?;
        let mut followed = Followed::new();
        for (name, (decoder, _)) in &decoders {
            let known = self
                .offset
                .and_then(|_| self.stored.as_ref().map_or(Some(Lsn::default()), |stored| stored.get(name).copied()));
            match (registered.get(name), self.offset) {
                (Some(own), _) if own.state == "S" => {
                    return Err(Error::fatal(format!(
                        "Capture has stopped following {name} after an error. See STATE_INFO in IBMSNAP_REGISTER"
                    ))
                    .into());
                }
                (Some(own), _) => {
                    check_shape(decoder, &own.change_table, &own.before_prefix)?;
                    followed
                        .insert(name.clone(), Followee { decoder: decoder.clone(), since: known.unwrap_or(own.start) });
                }
                (None, Some(offset)) if known.is_some() && self.stored.is_some() && settings.snapshot.mode.streams => {
                    return Err(Halt::Lost(lost(name, &offset, "it is no longer registered with Capture")));
                }
                (None, _) => {}
            }
        }
        let tables = followed.iter().map(|(name, table)| (name, &table.since));
        self.is_state_stale |= self.stored.as_ref().is_none_or(|stored| !stored.iter().eq(tables));
        (self.decoders, self.followed, self.check_at) =
            (decoders, followed, runtime::monotonic() + settings.check_interval);
        Ok(())
    }
}
