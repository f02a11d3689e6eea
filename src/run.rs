//! `ferrule run`: wires the worker to its sockets, its log and the process's signals.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use ferrule_config::{ConfigFile, Environment, Level, Loggers, NewConnector, WorkerConfig, read_connector_file};
use ferrule_rest_api::Sockets;
use ferrule_worker::{Bundled, LogOutput, StartError};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// This is a `static` because a `const` would put a copy of every plugin in the binary for each use.
pub static BUNDLED_PLUGINS: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

/// `connect-standalone.sh` has this exit code for a bad connector file.
const BAD_CONNECTOR_FILE: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

struct Failure {
    message: String,
    exit_code: u8,
}

impl<E: std::fmt::Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: error.to_string(), exit_code: 1 }
    }
}

pub fn run(files: &[PathBuf], log_level: Option<Level>, log_format: LogFormat) -> ExitCode {
    let environment = Environment::of_process();
    let log_level = log_level.or_else(|| environment.log_level()?.parse().ok()).unwrap_or(Level::Info);
    let loggers = Arc::new(Loggers::new(log_level));
    let filter = loggers.clone();
    let log = LogOutput { loggers: loggers.clone(), json: log_format == LogFormat::Json };
    tracing_subscriber::registry().with(log).with(filter_fn(move |metadata| filter.admits(metadata))).init();

    // Each task holds files and sockets, and the usual soft limit is 1,024.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    // Every task may be in a blocking call at once, as when a broker is down.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.enable_all().max_blocking_threads(8192).thread_keep_alive(Duration::from_secs(2)).build();
    let result = runtime.map_err(Failure::from).and_then(|runtime| {
        let result = runtime.block_on(serve(files, &environment, loggers));
        runtime.shutdown_timeout(Duration::from_millis(500));
        result
    });
    let Err(Failure { message, exit_code }) = result else { return ExitCode::SUCCESS };
    match log_format {
        LogFormat::Json => tracing::error!("{message}"),
        LogFormat::Text => eprintln!("error: {message}"),
    }
    exit_code.into()
}

/// The first file may be the worker's or a connector's.
fn read_files(paths: &[PathBuf], environment: &Environment) -> Result<(WorkerConfig, Vec<NewConnector>), Failure> {
    let first = paths.first().map(|path| ConfigFile::read(path)).transpose()?;
    let worker_file = first.as_ref().filter(|file| file.is_for_worker());
    let config = WorkerConfig::load(worker_file, environment, paths)?;
    let first = first.iter().filter(|_| worker_file.is_none()).map(ConfigFile::connector);
    let others = paths.iter().skip(1).map(|path| read_connector_file(path));
    let connectors: Result<Vec<_>, _> = first.chain(others).collect();
    Ok((config, connectors.map_err(|message| Failure { message, exit_code: BAD_CONNECTOR_FILE })?))
}

async fn serve(files: &[PathBuf], environment: &Environment, loggers: Arc<Loggers>) -> Result<(), Failure> {
    // The files are read before the signal handlers are set, so that a signal still ends the wait for a pipe.
    let (config, connectors) = read_files(files, environment)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let store = ferrule_worker::lock_data_dir(&config).await?;
    let sockets = Sockets::bind(&config.rest).await?;
    let worker = ferrule_worker::open(config, store, sockets.addresses()?, BUNDLED_PLUGINS, loggers).await?;
    sockets.serve(&worker);
    let result = tokio::select! {
        error = ferrule_worker::run(&worker, connectors) => Err(match error {
            StartError::ConnectorFile { .. } => Failure { message: error.to_string(), exit_code: BAD_CONNECTOR_FILE },
            StartError::Worker(message) => message.into(),
        }),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    tracing::info!("stopping");
    ferrule_worker::shut_down(&worker).await;
    result
}
