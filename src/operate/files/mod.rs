//! Reads connectors from the files, folders and standard input that a command names.

mod yaml;

use std::path::{Path, PathBuf};

use ferrule_config::{ConfigFile, NewConnector};
use ferrule_store::TargetState;
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use crate::command::Result;

const STANDARD_INPUT: &str = "/dev/stdin";
const EXTENSIONS: [&str; 4] = ["json", "properties", "yaml", "yml"];
/// A worker has no more connectors than this.
const MAX_FILES: usize = 10_000;

pub struct WantedConnector {
    pub file: String,
    pub connector: NewConnector,
    /// The file says what state the connector is to be in, even if it exists already.
    pub sets_state: bool,
}

impl WantedConnector {
    /// Returns the body of `POST /connectors`.
    pub fn request(&self) -> Value {
        let NewConnector { name, config, .. } = &self.connector;
        json!({ "name": name, "config": config.0, "initial_state": self.state() })
    }

    pub fn state(&self) -> &'static str {
        match self.connector.initial_state {
            TargetState::Started => "RUNNING",
            TargetState::Paused => "PAUSED",
            TargetState::Stopped => "STOPPED",
        }
    }
}

#[derive(Default)]
pub struct Files {
    pub connectors: Vec<WantedConnector>,
    /// Each names its file.
    pub errors: Vec<String>,
}

impl Files {
    /// Reads on after an error, so that one run reports all of them.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut files = Self::default();
        for path in paths {
            if path.is_dir() {
                files.add_folder(path);
            } else {
                files.add_file(if path == "-" { Path::new(STANDARD_INPUT) } else { path });
            }
        }
        if files.connectors.is_empty() && files.errors.is_empty() {
            files
                .errors
                .push(format!("there is no connector. In a folder, only these files count: {}", EXTENSIONS.join(", ")));
        }
        files
    }

    fn add_folder(&mut self, folder: &Path) {
        let is_visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
        let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
        for entry in entries {
            match entry {
                _ if self.connectors.len() + self.errors.len() > MAX_FILES => {
                    return self.errors.push(format!("{} has over {MAX_FILES} connectors", folder.display()));
                }
                Ok(entry) if entry.file_type().is_file() && EXTENSIONS.contains(&&*extension(entry.path())) => {
                    self.add_file(entry.path());
                }
                Ok(_) => {}
                Err(error) => self.errors.push(error.to_string()),
            }
        }
    }

    fn add_file(&mut self, path: &Path) {
        let found = read_file(path).unwrap_or_else(|error| vec![Err(error)]);
        for wanted in found {
            match wanted.and_then(|wanted| self.check_name_is_new(wanted)) {
                Ok(wanted) => self.connectors.push(wanted),
                Err(error) => self.errors.push(error),
            }
        }
    }

    fn check_name_is_new(&self, wanted: WantedConnector) -> Result<WantedConnector> {
        let name = &wanted.connector.name;
        match self.connectors.iter().find(|other| other.connector.name == *name) {
            Some(first) => {
                Err(format!("{} and {} both name the connector {name}. Give only one", first.file, wanted.file))
            }
            None => Ok(wanted),
        }
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn read_file(path: &Path) -> Result<Vec<Result<WantedConnector>>> {
    let file = ConfigFile::read(path)?;
    let name = path.display().to_string();
    let is_yaml = match &*extension(path) {
        "yaml" | "yml" => true,
        "properties" => false,
        // A Kubernetes resource may be written in JSON, which is YAML too.
        "json" => yaml::is_resource(file.text()),
        _ => yaml::is_resource(file.text()) || yaml::is_yaml_only(file.text()),
    };
    if is_yaml {
        return Ok(yaml::connectors(&name, file.text()));
    }
    Ok(vec![Ok(WantedConnector { file: name, connector: file.connector()?, sets_state: false })])
}
