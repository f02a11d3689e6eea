//! `ferrule plugin dev`: builds a project on each save, runs its connector files, and prints their records.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::command::Result;
use crate::operate::print;
use crate::remote::{RestClient, escaped, items};

const WORKER_FILE: &str = "worker.properties";
const INTERVAL: Duration = Duration::from_millis(300);
const SOURCE_EXTENSIONS: [&str; 5] = ["js", "properties", "py", "rs", "toml"];
const OTHER_SOURCES: [&str; 2] = ["package.json", "requirements.txt"];
const GENERATED_FOLDERS: [&str; 4] = ["ferrule-data", "node_modules", "target", "__pycache__"];
/// A fast source would otherwise fill the terminal.
const MAX_SHOWN: i64 = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder that 'ferrule plugin new' has written.
    #[arg(default_value = ".")]
    project: PathBuf,
}

/// Gives the time at which each source file was last saved.
fn sources() -> BTreeMap<PathBuf, Option<SystemTime>> {
    let is_own = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !name.starts_with('.') && !GENERATED_FOLDERS.contains(&&*name)
    };
    let is_source = |path: &Path| {
        path.extension().is_some_and(|own| SOURCE_EXTENSIONS.iter().any(|extension| own == *extension))
            || OTHER_SOURCES.iter().any(|name| path.ends_with(name))
    };
    let files = walkdir::WalkDir::new(".").into_iter().filter_entry(is_own).flatten();
    let saved = |entry: walkdir::DirEntry| {
        (entry.path().to_owned(), entry.metadata().ok().and_then(|file| file.modified().ok()))
    };
    files.filter(|entry| is_source(entry.path())).map(saved).collect()
}

/// A worker with no stored offsets, so that each build sees all the input again.
struct Trial {
    process: Child,
    url: String,
    /// The next offset to show, by topic.
    shown: BTreeMap<String, i64>,
    _data: tempfile::TempDir,
}

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Trial {
    fn start() -> std::io::Result<Self> {
        let data = tempfile::tempdir()?;
        let url = format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let is_connector_file = |path: &PathBuf| {
            path.parent() == Some(Path::new("."))
                && path.extension().is_some_and(|own| own == "properties")
                && !path.ends_with(WORKER_FILE)
        };
        let mut worker = Command::new(std::env::current_exe()?);
        worker.args(["run", WORKER_FILE]).args(sources().into_keys().filter(is_connector_file));
        worker.env("CONNECT_LISTENERS", &url).env("CONNECT_DATA_DIR", data.path());
        Ok(Self { process: worker.spawn()?, url, shown: BTreeMap::new(), _data: data })
    }

    async fn show_new_records(&mut self) -> Result<()> {
        let worker = RestClient::connect("the worker", &self.url).await?;
        for topic in items(&worker.get("/ferrule/v1/topics").await?).iter().map(|topic| print::text(&topic["name"])) {
            let next = self.shown.entry(topic.clone()).or_default();
            let query = format!("partition=0&offset={next}&limit={MAX_SHOWN}&decode=true");
            let page = worker.get(&format!("/ferrule/v1/topics/{}/records?{query}", escaped(&topic))).await?;
            for record in items(&page["records"]) {
                let key = if record["key"].is_null() { String::new() } else { format!("{} = ", shown(&record["key"])) };
                print::line(format_args!("{topic} {}: {key}{}", record["offset"], shown(&record["value"])));
                *next += 1;
            }
            let end = page["partitions"][0]["end_offset"].as_i64().unwrap_or_default();
            if items(&page["records"]).len() as i64 == MAX_SHOWN && end > *next {
                print::line(format_args!("{topic}: and {} more", end - *next));
                *next = end;
            }
        }
        Ok(())
    }
}

fn shown(bytes: &Value) -> String {
    bytes.as_str().map_or_else(|| bytes.to_string(), |text| print::escape_controls(text).to_string())
}

/// Returns `None` if the build has failed, which has then said why.
fn build_and_start() -> Result<Option<Trial>> {
    print::line("Building");
    let built = Command::new("./build").status().map_err(|error| format!("cannot run ./build: {error}"))?;
    if !built.success() {
        print::line("The build has failed. Save a file to try again");
        return Ok(None);
    }
    Trial::start().map(Some).map_err(|error| format!("cannot start a worker: {error}"))
}

pub async fn run(Arguments { project }: Arguments) -> Result<()> {
    if !project.join(WORKER_FILE).exists() || std::env::set_current_dir(&project).is_err() {
        return Err(format!(
            "{} has no {WORKER_FILE}. Name a folder that 'ferrule plugin new' has written",
            project.display()
        ));
    }
    let listen = |kind| signal(kind).map_err(|error| error.to_string());
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut built = BTreeMap::new();
    let mut trial = None;
    loop {
        let saved = sources();
        if saved != built {
            built = saved;
            drop(trial.take());
            trial = build_and_start()?;
        }
        if let Some(trial) = &mut trial {
            // A worker that is starting does not answer yet, and one that has failed has said why.
            let _ = trial.show_new_records().await;
        }
        tokio::select! {
            _ = interrupt.recv() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
            () = tokio::time::sleep(INTERVAL) => {}
        }
    }
}
