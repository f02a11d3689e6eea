//! In a component, the host calls are the contract's imports.

use ferrule_model::plugin::{Part, Position, Progress};
use ferrule_model::{Error, mirror};

use super::aws::{AccessKey, Login, Role};
use super::requests::StoredBody;
use super::types::{Answer, IoError, IoErrorKind, IoResult};
use crate::bindings::imports as wit;

pub(crate) use wit::console;
pub(crate) use wit::files::{File, status, wait_for_change};
pub(crate) use wit::gauges::set as set_gauge;
pub(crate) use wit::http::send;
pub(crate) use wit::odbc::Session;
pub(crate) use wit::runtime::{count, is_stopping, monotonic_ns, now_ms, random, retry_after, wait};
pub(crate) use wit::schema_registry::{by_id, reader_schema, writer_schema};
pub(crate) use wit::scratch::ScratchFile;
pub(crate) use wit::subscription::{group, partition_count, topic_identity};
pub(crate) use wit::tcp::{Connection, read_key_store};
pub(crate) use wit::{dns, readers, requests, sink_control, zstd};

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
mirror!(enum super::sink_control::FlushReason, wit::sink_control::FlushReason { Scheduled Replay Ending });
mirror!(struct AccessKey, wit::aws::AccessKey { id secret session_token });
mirror!(struct Role, wit::aws::Role { arn session_name external_id });

pub(crate) fn sign(
    login: &Login,
    method: &str,
    url: &str,
    headers: &[(String, String)],
) -> IoResult<Vec<(String, String)>> {
    let Login { key, profile, role, region, service } = login.clone();
    let login = wit::aws::Login { key: key.map(Into::into), profile, role: role.map(Into::into), region, service };
    Ok(wit::aws::sign(&login, method, url, headers)?)
}

pub(crate) fn start_request(
    request: super::http::Request,
    stored: Option<StoredBody<'_>>,
    timeout_ms: u32,
) -> IoResult<u64> {
    let stored = stored.map(|StoredBody { file, pieces }| requests::StoredBody { file: &file.0, pieces });
    Ok(requests::start(&request.into(), stored.as_ref(), timeout_ms)?)
}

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

pub(crate) fn take_deliveries() -> Vec<(String, String, i64)> {
    wit::deliveries::take().into_iter().map(|one| (one.partition, one.offset, one.topic_offset)).collect()
}

pub(crate) mod kafka {
    use ferrule_model::plugin::{Offsets, TopicPartition};
    use ferrule_model::{Batch, mirror, wire};

    use super::{IoError, IoErrorKind, IoResult};
    pub(crate) use crate::bindings::imports::kafka::Cluster;
    use crate::bindings::imports::kafka::{self as wit, PartitionOffset};
    use crate::kafka::{Fetched, Origin, TopicSetting};

    mirror!(enum Origin, wit::Origin { Assigned Fixed Default });
    mirror!(struct TopicSetting, wit::TopicSetting { name value origin });

    pub(crate) fn to_offsets(list: Vec<PartitionOffset>) -> Offsets {
        list.into_iter().map(|at| (TopicPartition { topic: at.topic, partition: at.partition }, at.offset)).collect()
    }

    pub(crate) fn to_list(offsets: &Offsets) -> Vec<PartitionOffset> {
        let entries = offsets.clone().into_iter();
        entries.map(|(at, offset)| PartitionOffset { topic: at.topic, partition: at.partition, offset }).collect()
    }

    pub(crate) fn read(cluster: &Cluster, timeout_ms: u32) -> IoResult<Fetched> {
        let wit::Fetched { batch, offsets, positions } = cluster.read(timeout_ms)?;
        let batch = wire::Receiver::default().receive(batch.into());
        let batch = batch.map_err(|error| IoError { kind: IoErrorKind::Other, message: error.to_string() })?;
        Ok(Fetched { batch, offsets, positions: to_offsets(positions) })
    }

    pub(crate) fn write(cluster: &Cluster, batch: Batch, timeout_ms: u32) -> IoResult<()> {
        Ok(cluster.write(&wire::Sender::default().send(batch).into(), timeout_ms)?)
    }
}
