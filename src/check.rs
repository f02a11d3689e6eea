//! `ferrule plugin check`: prints the conformance kit's findings.

use std::path::PathBuf;
use std::process::ExitCode;

use ferrule_conformance::{Finding, Verdict};

use crate::command::Result;

/// The exit code when no check has failed, but some could not be run.
const INCOMPLETE: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The .wasm file.
    file: PathBuf,
    /// A connector file for each plugin that needs settings. The plugin really runs under it, so name test systems.
    connector_files: Vec<PathBuf>,
    /// A JSON array of the records that sinks and transforms get, such as [{"key": 1, "value": {"a": 2}}].
    #[arg(long)]
    records: Option<PathBuf>,
    /// What a worker's odbc.driver.DIALECT would be. Give it once for each dialect.
    #[arg(long, value_name = "DIALECT=NAME", value_parser = odbc_driver_setting)]
    odbc_driver: Vec<(String, String)>,
}

fn odbc_driver_setting(argument: &str) -> Result<(String, String), &'static str> {
    match argument.split_once('=') {
        Some((dialect @ ("db2" | "hana" | "postgresql"), name)) => Ok((format!("odbc.driver.{dialect}"), name.into())),
        _ => Err("write db2=NAME, hana=NAME or postgresql=NAME"),
    }
}

pub async fn run(Arguments { file, connector_files, records, odbc_driver }: Arguments) -> Result<ExitCode> {
    let mut any_failed = false;
    let mut any_not_run = false;
    let report = |Finding { class, check, verdict }| {
        any_failed |= matches!(verdict, Verdict::Failed(_));
        any_not_run |= matches!(verdict, Verdict::NotRun(_));
        let (label, detail) = match verdict {
            Verdict::Passed(detail) => ("ok", detail),
            Verdict::Failed(detail) => ("FAILED", detail),
            Verdict::NotRun(detail) => ("NOT RUN", detail),
        };
        println!("{label:7} {class} {check}: {detail}");
    };
    let drivers = odbc_driver.into_iter().collect();
    ferrule_conformance::check(&file, &connector_files, records.as_deref(), &drivers, report).await?;
    Ok(match (any_failed, any_not_run) {
        (true, _) => ExitCode::FAILURE,
        (false, true) => INCOMPLETE.into(),
        (false, false) => ExitCode::SUCCESS,
    })
}
