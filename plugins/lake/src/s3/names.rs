//! The names of objects.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

use super::formats::Format;
use crate::staged::Origin;

pub struct Names {
    delimiter: String,
    offset_digits: usize,
}

impl Names {
    pub fn new(config: &Config) -> Self {
        Self {
            delimiter: config.given("file.delim").unwrap_or("+").into(),
            offset_digits: config.get("filename.offset.zero.pad.width").unwrap_or_default(),
        }
    }

    pub fn start(&self, partition: &TopicPartition) -> String {
        format!("{}{}{}{}", partition.topic, self.delimiter, partition.partition, self.delimiter)
    }

    /// The topic is the one that the record was read from, so that topics which are routed together never share a name.
    pub fn key(&self, folder: &str, origin: &Origin, format: &Format) -> String {
        format!(
            "{folder}{}{:0digits$}{}",
            self.start(&origin.partition),
            origin.offset,
            format.extension,
            digits = self.offset_digits
        )
    }
}
