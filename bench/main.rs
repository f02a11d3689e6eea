//! Runs Ferrule, Kafka Connect as installed and Kafka Connect tuned, one after another, and prints ratios.
//! With a baseline, it compares two builds of Ferrule instead.

mod chart;
mod contender;
mod databases;
mod distance;
mod failover;
mod files;
mod footprint;
mod formats;
mod growth;
mod jdbc_source;
mod join;
mod lake;
mod latency;
mod many_workers;
mod mirror;
mod mongodb;
mod report;
mod rounds;
mod search;
mod transforms;
mod verify;
mod wide;

use std::process::ExitCode;

use ferrule_testkit::{Engine, Kafka};

use crate::distance::Distance::{self, Loopback, Ms1, Ms5, Ms30};
use crate::report::Report;
use crate::rounds::Goals;

type Workload = fn(&Kafka, &mut Report);

const BROKER_JVM: &[&str] = &["-Xms1G", "-Xmx1G"];
/// With no delay at all, a sink's first task would get every partition, and then wait for a second rebalance.
const BROKER_SETTINGS: &[(&str, &str)] = &[("group.initial.rebalance.delay.ms", "1000")];

const WORKLOADS: [(&str, Workload); 36] = [
    ("steady-1ms", |kafka, report| latency::steady(kafka, report, Ms1)),
    ("steady-5ms", |kafka, report| latency::steady(kafka, report, Ms5)),
    ("wide-stream-5ms", |kafka, report| wide::stream(kafka, report, Ms5)),
    ("wide-stream-30ms", |kafka, report| wide::stream(kafka, report, Ms30)),
    ("exactly-once-1ms", |_, report| wide::exactly_once_stream(report)),
    ("wide-sink-5ms", wide::sink),
    ("file-source-5ms", |kafka, report| files::source(kafka, report, Ms5, Goals::speed(1.5, 2.5))),
    ("file-source-30ms", |kafka, report| files::source(kafka, report, Ms30, Goals::speed(1.5, 2.5))),
    ("file-sink-5ms", |kafka, report| files::sink(kafka, report, Ms5, Goals::speed(3.0, 3.0))),
    ("file-sink-30ms", |kafka, report| files::sink(kafka, report, Ms30, Goals::speed(2.0, 3.0))),
    ("file-source", |kafka, report| files::source(kafka, report, Loopback, Goals::all(1.5, 2.0, 30.0))),
    ("file-sink", |kafka, report| files::sink(kafka, report, Loopback, Goals::all(5.0, 4.0, 8.0))),
    ("transforms", transforms::transforms),
    ("mysql-snapshot", |kafka, report| databases::snapshot(Engine::MySql, kafka, report)),
    ("mysql-stream", |kafka, report| databases::stream(Engine::MySql, kafka, report)),
    ("postgres-snapshot", |kafka, report| databases::snapshot(Engine::Postgres, kafka, report)),
    ("postgres-stream", |kafka, report| databases::stream(Engine::Postgres, kafka, report)),
    ("mongodb-snapshot", mongodb::snapshot),
    ("mongodb-stream", mongodb::stream),
    ("jdbc-source", jdbc_source::jdbc_source),
    ("search-sink", search::search_sink),
    ("mirror", mirror::mirror),
    ("formats", formats::formats),
    ("filter", formats::filter),
    ("latency", latency::latency),
    ("sql-sink", databases::sql_sink),
    ("iceberg-append", lake::append),
    ("iceberg-mirror", lake::mirror),
    ("s3-json", lake::s3_json),
    ("verify", verify::verify),
    ("join", join::join),
    ("footprint", footprint::footprint),
    ("many-tasks", footprint::many_tasks),
    ("many-workers", many_workers::many_workers),
    ("growth", growth::growth),
    ("failover", failover::failover),
];

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|name| WORKLOADS.iter().all(|(known, _)| known != name)) {
        eprintln!("There is no workload {unknown}. Choose from: {}", WORKLOADS.map(|(name, _)| name).join(", "));
        return ExitCode::FAILURE;
    }
    let kafka = Kafka::with_routes(BROKER_JVM, 1, &Distance::routes(), BROKER_SETTINGS);
    let mut report = Report::default();
    for (name, run) in WORKLOADS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|one| one == name)) {
        report.begin(name);
        run(&kafka, &mut report);
    }
    report.print()
}
