//! Checks that the server's binlog is the one that the offset points into, or continues it.
//!
//! File names, positions and even GTIDs start again after a reset, and mean nothing on an unrelated server.

use ferrule_lib_capture_driver::NEW_SNAPSHOT;
use ferrule_lib_sql::{Client, MySqlQuoting, Quoting};
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;

use crate::binlog::{Probe, with_file_identity};
use crate::capture::Capture;
use crate::offset::gtids::{Gtid, Gtids};
use crate::offset::{BinlogIdentity, Coordinates, FIRST_EVENT_POSITION, Offset, TransactionProgress};
use crate::server::Server;
use crate::settings::Settings;

/// A snapshot's offset has the worker's time, and the server's clock may be ahead by this much.
const MAX_CLOCK_SKEW_SECONDS: i64 = 300;
/// This keeps the search for an offset's last event within one poll.
const MAX_SEARCHED_BYTES: u64 = 128 << 20;
/// This marks an offset that was accepted by its GTIDs alone, so that it is not later taken for one of release 0.1.
const UNKNOWN_SERVER: &str = "unknown";

pub enum Resumption {
    From(Offset),
    Gap(Gap),
}

/// A gap is the reason why a stream cannot go on from an offset.
pub enum Gap {
    Purged,
    Reset,
    /// The offset is from the server with this id.
    OtherServer(String),
    /// The server lacks these GTIDs.
    Behind(String),
}

impl Gap {
    pub fn describe(&self, offset: &Offset) -> String {
        let at = offset.to_json();
        match self {
            Self::Purged => format!("the server's binlog no longer reaches back to the offset {at}"),
            Self::Reset => format!(
                "the server's binlog is not the one that the offset {at} points into. \
                 It was reset or restored, or this is another server"
            ),
            Self::OtherServer(known) => format!(
                "the offset {at} is from the server {known}, and this is another server. \
                 Only with GTIDs can the connector follow a failover"
            ),
            Self::Behind(missing) => format!(
                "the server lacks transactions that were already sent ({missing}). \
                 It is a replica that was behind, or another server, or its binlog was reset"
            ),
        }
    }

    pub fn error(&self, offset: &Offset) -> Error {
        let first = match self {
            Self::Purged => "Keep the binlog for longer. Then",
            _ => "If it is the wrong server, correct database.hostname. Otherwise clear what was copied downstream and",
        };
        Error::fatal(format!("{}. {first} set snapshot.mode=when_needed, or {NEW_SNAPSHOT}", self.describe(offset)))
    }
}

pub fn check_offset(server: &mut Server, capture: &Capture, offset: &Offset) -> Result<Resumption> {
    let settings = &*capture.settings;
    // An offset from an operator or from Debezium comes without a history.
    let is_own = capture.has_history;
    let files = server.client.rows("SHOW BINARY LOGS")?;
    let file = files.iter().find(|[file, _]| **file == *offset.coordinates.file);
    let file_size: Option<u64> = file.map(|[_, size]| size.parse().unwrap_or(0));
    let gtids = server.usable_gtids(settings, offset)?;
    let is_same_server = match &offset.identity.server {
        Some(known) => *known == server.id,
        None => is_own && server.variable("server_id") == offset.server_id.to_string(),
    };
    let may_be_in_this_log = match &offset.identity.server {
        Some(_) => is_same_server,
        // An offset with GTIDs may have another server's coordinates, and nothing could confirm them.
        None => gtids.is_none() || (is_own && offset.server_id != 0),
    };
    if may_be_in_this_log
        && file_size.is_some_and(|size| size >= offset.coordinates.position)
        && let Some(identity) = identify(settings, server, offset, is_own)?
    {
        return Ok(Resumption::From(Offset { identity, ..offset.clone() }));
    }
    let Some(gtids) = gtids else {
        return Ok(Resumption::Gap(match &offset.identity.server {
            Some(known) if !is_same_server => Gap::OtherServer(known.to_string()),
            _ if file_size.is_some() => Gap::Reset,
            _ => Gap::Purged,
        }));
    };
    let purged = match files.first() {
        Some([oldest, _]) if server.is_mariadb => {
            server.mariadb_gtids(&Coordinates { file: oldest.as_str().into(), position: FIRST_EVENT_POSITION })?
        }
        _ => Gtids::parse(&server.client.value("SELECT @@global.gtid_purged")?),
    };
    // If the offset's file was only purged, then so was every transaction before the offset.
    let is_all_purged = file_size.is_none() && purged.as_ref().is_some_and(|purged| purged.covers(&gtids));
    if is_same_server && !is_all_purged {
        return Ok(Resumption::Gap(Gap::Reset));
    }
    resume_by_gtids(server, settings, offset, &gtids, purged)
}

fn resume_by_gtids(
    server: &mut Server,
    settings: &Settings,
    offset: &Offset,
    gtids: &Gtids,
    purged: Option<Gtids>,
) -> Result<Resumption> {
    if let Some(missing) = missing_gtids(server, settings, gtids, offset.identity.open_gtid)? {
        if server.variable("read_only") == "ON" {
            return Err(Error::retriable(format!(
                "waiting for the read-only server to replicate transactions that were already sent ({missing})"
            )));
        }
        return Ok(Resumption::Gap(Gap::Behind(missing)));
    }
    if purged.is_some_and(|purged| !gtids.covers(&purged)) {
        return Ok(Resumption::Gap(Gap::Purged));
    }
    // The next transaction would give the offset coordinates on this server, but it may be long in coming.
    let end = server.end_of_log()?;
    let end = server.with_gtids(end)?;
    let mut offset = offset.clone();
    if end.gtids.as_ref().is_some_and(|logged| gtids.covers(logged)) {
        let Offset { coordinates, identity, .. } = with_file_identity(settings, end)?;
        offset = Offset { coordinates, identity, sent: TransactionProgress::default(), ..offset };
    } else if offset.identity.server.is_none() {
        offset.identity.server = Some(UNKNOWN_SERVER.into());
    }
    Ok(Resumption::From(offset))
}

/// Returns `None` if the server's file of that name is not the one that the offset points into.
fn identify(settings: &Settings, server: &Server, offset: &Offset, is_own: bool) -> Result<Option<BinlogIdentity>> {
    let known = &offset.identity;
    // A replica cannot ask for a position past 4 GiB.
    let last_event = known.last_event.filter(|event| event.position <= u32::MAX.into());
    let from = Coordinates {
        position: last_event.map_or(FIRST_EVENT_POSITION, |event| event.position),
        ..offset.coordinates.clone()
    };
    let mut probe = Probe::open(settings, Some(&server.id), &from)?;
    let identity =
        BinlogIdentity { server: Some(server.id.clone()), file_created: probe.file_created, ..known.clone() };
    let fits = match last_event {
        _ if ![0, probe.file_created].contains(&known.file_created) => Ok(false),
        Some(event) => probe.next().map(|found| found.is_some_and(|found| found.mark() == event)),
        None if known.server.is_none() && is_own => has_last_read_event(&mut probe, offset),
        None => Ok(true),
    };
    match fits {
        // In another file the position may lie inside an event, which the server reports as damage.
        Err(error) if error.kind != ErrorKind::Retriable => Ok(None),
        fits => Ok(fits?.then_some(identity)),
    }
}

/// An offset of release 0.1 has no identity, but it has the time and the server of the last event that was read.
fn has_last_read_event(probe: &mut Probe, offset: &Offset) -> Result<bool> {
    if offset.coordinates.position <= probe.first_position {
        return Ok(true);
    }
    // A file that is older than the last event that was read has not been reset since.
    let skew = if offset.server_id == 0 { MAX_CLOCK_SKEW_SECONDS } else { 0 };
    if offset.coordinates.position > MAX_SEARCHED_BYTES
        && i64::from(probe.file_created) <= offset.seconds.saturating_add(skew)
    {
        return Ok(true);
    }
    let mut is_at_boundary = false;
    // The server's annotations are not among the events that an offset counts.
    let mut events_left = offset.sent.events.saturating_mul(2);
    while let Some(event) = probe.next()? {
        let Some(end) = &event.end else { continue };
        let is_last_read = match offset.server_id {
            0 => i64::from(event.seconds) <= offset.seconds.saturating_add(MAX_CLOCK_SKEW_SECONDS),
            id => event.server_id == id && i64::from(event.seconds) == offset.seconds,
        };
        if *end == offset.coordinates {
            is_at_boundary = true;
            if is_last_read && offset.sent.events == 0 {
                return Ok(true);
            }
        } else if end.order(&offset.coordinates).is_gt() {
            if !is_at_boundary || events_left == 0 {
                return Ok(false);
            } else if is_last_read {
                return Ok(true);
            }
            events_left -= 1;
        }
    }
    Ok(false)
}

/// Returns the GTIDs that were sent, wholly or in part, and that the server has never had.
fn missing_gtids(
    server: &mut Server,
    settings: &Settings,
    gtids: &Gtids,
    open: Option<Gtid>,
) -> Result<Option<String>> {
    let mut sent = gtids.clone();
    if let Some(gtid) = open {
        sent.add(gtid);
    }
    let is_kept = |source: &str| !settings.filters_by_gtid || settings.gtid_sources.keeps(source);
    let missing: Vec<String> = match &sent {
        Gtids::MySql(_) => {
            let sql =
                format!("SELECT GTID_SUBTRACT({}, @@global.gtid_executed)", MySqlQuoting.literal(&sent.to_string()));
            let missing = server.client.value(&sql)?;
            let parts = missing.split(',').map(str::trim);
            parts
                .filter(|part| part.split_once(':').is_some_and(|(source, _)| is_kept(source)))
                .map(Into::into)
                .collect()
        }
        Gtids::MariaDb(domains) => {
            // The first has the last GTID of each server in each domain. The second is where a restored backup stood.
            let [logged, applied] = server
                .client
                .rows("SELECT @@global.gtid_binlog_state, @@global.gtid_slave_pos")?
                .pop()
                .unwrap_or_default();
            let list = |text: &str| Vec::from_iter(text.split(',').filter_map(Gtid::parse));
            let logged = list(&logged);
            let applied = list(&applied);
            domains
                .iter()
                .map(|(&domain, &(server, number))| Gtid::MariaDb { domain, server, number })
                .filter(|gtid| !logged.iter().any(|last| last.follows(*gtid)) && !applied.contains(gtid))
                .filter(|gtid| is_kept(&gtid.source()))
                .map(|gtid| gtid.to_string())
                .collect()
        }
    };
    Ok((!missing.is_empty()).then(|| missing.join(",")))
}
