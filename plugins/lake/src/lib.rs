//! The sinks for object storage: Confluent's S3 sink, and Apache's and Tabular's Iceberg sinks.
//!
//! Both keep records in scratch files, and write them in jobs that go on between the worker's calls.

mod avro_file;
mod iceberg;
mod io;
mod parquet_file;
mod rows;
mod s3;
mod staged;
mod task;

use self::iceberg::{Apache, DebeziumTransform, IcebergSink, Tabular};

ferrule_sdk::export!(
    sink s3::S3Sink,
    sink IcebergSink<Apache>,
    sink IcebergSink<Tabular>,
    transform DebeziumTransform<Apache>,
    transform DebeziumTransform<Tabular>,
);
