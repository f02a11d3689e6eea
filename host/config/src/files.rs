//! Config files: properties, flat JSON, or the body of `POST /connectors`.

use std::io::Read;
use std::path::{Path, PathBuf};

use ferrule_model::config::{Settings, trim};
use ferrule_store::TargetState;
use indexmap::IndexMap;

use crate::error::WorkerError;
use crate::input::{NewConnector, SentConfig, parse_json};
use crate::keys::{CLASS, NAME};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let bytes = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes as u64 > MAX_FILE_BYTES {
        return Err(format!("{} has over {MAX_FILE_BYTES} bytes", path.display()));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// `path` is only used in error messages.
fn parse_properties(path: &Path, text: &str) -> Result<IndexMap<String, String>, String> {
    let mut properties = IndexMap::new();
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| {
            properties.insert(key, value);
        })
        .map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(properties)
}

pub fn read_properties(path: &Path) -> Result<IndexMap<String, String>, String> {
    parse_properties(path, &read_text(path)?)
}

pub fn read_connector_file(path: &Path) -> Result<NewConnector, String> {
    ConfigFile::read(path)?.connector()
}

/// A file from the command line. It is read only once, since it may be a pipe.
pub struct ConfigFile {
    pub path: PathBuf,
    text: String,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = read_text(path)?;
        if text.trim().is_empty() && !path.is_file() {
            return Err(format!("{} gave nothing to read. Check the command that writes to it", path.display()));
        }
        Ok(Self { path: path.into(), text })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn looks_like_json(&self) -> bool {
        self.text.trim_start().starts_with(['{', '['])
    }

    /// A connector's file has a `connector.class`, which a worker's file never has.
    pub fn is_for_worker(&self) -> bool {
        match self.connector() {
            Ok(connector) => !connector.config.0.contains_key(CLASS),
            Err(_) if self.looks_like_json() => !self.text.contains(CLASS),
            Err(_) => {
                let properties = parse_properties(&self.path, &self.text).unwrap_or_default();
                !properties.keys().any(|key| key.contains(CLASS))
            }
        }
    }

    pub(crate) fn worker_settings(&self) -> Result<Settings, String> {
        if self.looks_like_json() {
            let path = self.path.display();
            return Err(format!("{path} is JSON with no {CLASS}. A worker's file has lines of key=value"));
        }
        Ok(parse_properties(&self.path, &self.text)?.into_iter().collect())
    }

    pub fn connector(&self) -> Result<NewConnector, String> {
        let path = self.path.display();
        let in_file = |error: WorkerError| format!("{path}: {error}");
        let is_named_json = self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let mut config = if is_named_json || self.looks_like_json() {
            let json = self.text.as_bytes();
            let members: serde_json::Map<_, _> = parse_json(json).map_err(in_file)?;
            if members.get("config").is_some_and(serde_json::Value::is_object) {
                return NewConnector::from_json(json).map_err(in_file);
            }
            parse_json(json).map_err(in_file)?
        } else {
            SentConfig::from(parse_properties(&self.path, &self.text)?)
        };
        let Some(Some(name)) = config.0.get_mut(NAME) else {
            return Err(format!("{path}: a connector file must set 'name'"));
        };
        *name = trim(name).into();
        Ok(NewConnector { name: name.clone(), config, initial_state: TargetState::Started })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_comment_above_json_is_reported_as_bad_json() {
        let mut file = tempfile::Builder::new().suffix(".JSON").tempfile().unwrap();
        std::io::Write::write_all(&mut file, b"// Orders\n{\"name\": \"n\"}").unwrap();
        let error = super::read_connector_file(file.path()).err().unwrap();
        assert!(error.contains("The JSON cannot be used") && error.contains("line 1"), "{error}");
    }
}
