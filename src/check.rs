//! `ferrule plugin check`: prints the conformance kit's findings.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ferrule_worker::conformance::{self, Finding, Verdict};

/// No check has failed, but some could not be run.
const INCOMPLETE: u8 = 2;

/// `DIALECT=NAME`, as the worker's setting.
pub fn odbc_driver(argument: &str) -> Result<(String, String), &'static str> {
    let parts = argument.split_once('=').filter(|(dialect, _)| ["db2", "hana", "postgresql"].contains(dialect));
    let setting = parts.map(|(dialect, name)| (format!("odbc.driver.{dialect}"), name.into()));
    setting.ok_or("write db2=NAME, hana=NAME or postgresql=NAME")
}

pub fn check(file: &Path, configs: &[PathBuf], records: Option<&Path>, drivers: Vec<(String, String)>) -> ExitCode {
    let (mut failed, mut not_run) = (false, false);
    let report = |Finding { class, check, verdict }| {
        let (word, detail) = match verdict {
            Verdict::Passed(detail) => ("ok", detail),
            Verdict::Failed(detail) => ("FAILED", detail),
            Verdict::NotRun(detail) => ("NOT RUN", detail),
        };
        (failed, not_run) = (failed || word == "FAILED", not_run || word == "NOT RUN");
        println!("{word:7} {class} {check}: {detail}");
    };
    let runtime = tokio::runtime::Runtime::new().map_err(|error| error.to_string());
    let checked = runtime.and_then(|runtime| {
        let checked =
            runtime.block_on(conformance::check(file, configs, records, &drivers.into_iter().collect(), report));
        runtime.shutdown_background();
        checked
    });
    match checked.inspect_err(|reason| eprintln!("error: {reason}")) {
        Ok(()) if !failed => (if not_run { INCOMPLETE } else { 0 }).into(),
        _ => ExitCode::FAILURE,
    }
}
