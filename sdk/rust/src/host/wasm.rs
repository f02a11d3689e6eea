//! In a component, the host calls are the contract's imports.

use ferrule_model::plugin::{Part, Position, Progress};
use ferrule_model::{Error, mirror};

use super::types::{Answer, IoError, IoErrorKind};
use crate::bindings::imports as wit;

pub(crate) use wit::console;
pub(crate) use wit::files::{File, status, wait_for_change};
pub(crate) use wit::gauges::set as set_gauge;
pub(crate) use wit::http::send;
pub(crate) use wit::odbc::Session;
pub(crate) use wit::readers;
pub(crate) use wit::runtime::{count, is_stopping, monotonic_ns, now_ms, random, retry_after, wait};
pub(crate) use wit::schema_registry::{by_id, reader_schema, writer_schema};
pub(crate) use wit::subscription::{group, partition_count, topic_identity};
pub(crate) use wit::tcp::{Connection, read_key_store};

mirror!(enum IoErrorKind, wit::io::IoErrorKind { Denied NotFound TimedOut Interrupted Unavailable Other });
mirror!(struct IoError, wit::io::IoError { kind message });
mirror!(enum super::runtime::Level, wit::runtime::Level { Error Warn Info Debug Trace });
mirror!(struct Answer, wit::readers::Answer { reader records note });
mirror!(enum super::files::Mode, wit::files::Mode { Read Append });
mirror!(struct super::files::FileStatus, wit::files::FileStatus { size identity });
mirror!(enum super::tcp::Verification, wit::tcp::Verification { Nothing Chain Full });
mirror!(struct super::tcp::TlsOptions, wit::tcp::TlsOptions { verification roots identity });
mirror!(struct super::http::Request, wit::http::Request { method url headers body });
mirror!(struct super::http::Response, wit::http::Response { status headers body });

pub(crate) fn log(level: super::runtime::Level, message: &str) {
    wit::runtime::log(level.into(), message);
}

pub(crate) fn report_part(part: Part) {
    wit::runtime::report_part(&part.into());
}

pub(crate) fn report(progress: Progress) {
    wit::runtime::report(&progress.into());
}

pub(crate) fn position(partition: &str) -> Result<Option<Position>, Error> {
    Ok(wit::positions::get(partition)?.map(Into::into))
}
