//! What Iceberg's specification defines for format version 2.

pub mod manifest;
pub mod manifest_list;
pub mod metadata;
pub mod partitions;
pub mod schema;
pub mod statistics;
