//! Kafka's client is the worker's, so in a native test no cluster can be opened.

use std::io;

use ferrule_model::Batch;
use ferrule_model::plugin::Offsets;

use crate::host::types::IoResult;
use crate::kafka::{Fetched, TopicSetting};

type Pairs = [(String, String)];

pub(crate) enum Cluster {}

macro_rules! unreachable_methods {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        $(pub(crate) fn $name(&self, $(_: $parameter),*) -> IoResult<$result> { match *self {} })*
    };
}

impl Cluster {
    pub(crate) fn open(_settings: &Pairs) -> io::Result<Self> {
        Err(io::Error::other("Kafka is reached by the worker, so a native test cannot use it"))
    }

    unreachable_methods! {
        topics() -> Vec<(String, u32)>;
        topic_ids(&[String]) -> Vec<(String, String)>;
        topic_settings(&[String]) -> Vec<(String, Vec<TopicSetting>)>;
        create_topic(&str, i32, i32, bool, &Pairs) -> ();
        add_partitions(&str, u32) -> ();
        alter_topic(&str, &[(String, Option<String>)]) -> ();
        bounds(&str) -> Vec<(i64, i64)>;
        groups() -> Vec<String>;
        group_offsets(&str) -> Offsets;
        set_group_offsets(&str, &Offsets) -> bool;
        assign(&Offsets) -> ();
        ends() -> Offsets;
    }
}

pub(crate) fn to_offsets(offsets: Offsets) -> Offsets {
    offsets
}

pub(crate) fn to_list(offsets: &Offsets) -> Offsets {
    offsets.clone()
}

pub(crate) fn read(cluster: &Cluster, _timeout_ms: u32) -> IoResult<Fetched> {
    match *cluster {}
}

pub(crate) fn write(cluster: &Cluster, _batch: Batch, _timeout_ms: u32) -> IoResult<()> {
    match *cluster {}
}
