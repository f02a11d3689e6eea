//! Connector configs as requests send them.

use ferrule_model::config::{Settings, trim};
use ferrule_store::TargetState;
use indexmap::IndexMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::{Result, WorkerError};
use crate::keys::NAME;

const MAX_KEYS: usize = 10_000;

/// A connector's config as it is stored: with its placeholders, and in the order in which it was sent.
pub type ConnectorConfig = IndexMap<String, String>;

/// A connector's config, in which a value may still be null.
#[derive(Clone, Default, utoipa::ToSchema)]
#[schema(value_type = std::collections::BTreeMap<String, Option<String>>)]
pub struct SentConfig(pub IndexMap<String, Option<String>>);

impl<'de> Deserialize<'de> for SentConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let members = IndexMap::<String, Box<RawValue>>::deserialize(deserializer)?;
        let as_text = |(key, raw): (String, Box<RawValue>)| match raw.get().as_bytes() {
            [b'[' | b'{', ..] => Err(D::Error::custom(format!("the value of '{key}' must be a string"))),
            [b'"' | b'n', ..] => serde_json::from_str(raw.get()).map(|value| (key, value)).map_err(D::Error::custom),
            // A number or a boolean keeps its spelling.
            _ => Ok((key, Some(raw.get().into()))),
        };
        members.into_iter().map(as_text).collect::<Result<_, _>>().map(Self)
    }
}

impl From<ConnectorConfig> for SentConfig {
    fn from(config: ConnectorConfig) -> Self {
        Self(config.into_iter().map(|(key, value)| (key, Some(value))).collect())
    }
}

impl SentConfig {
    pub fn without_nulls(&self) -> Result<Settings> {
        if self.0.len() > MAX_KEYS {
            return Err(WorkerError::Invalid(format!("A config may have {MAX_KEYS} keys")));
        }
        Ok(self.0.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect())
    }

    /// Drops the nulls. A config that has passed validation has none.
    pub fn into_config(self) -> ConnectorConfig {
        self.0.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// Adds the name if it is missing, and refuses a different one.
    pub fn named(mut self, name: &str) -> Result<Self> {
        let own = self.0.entry(NAME.into()).or_default().get_or_insert_with(|| name.into());
        if own != name {
            return Err(WorkerError::Invalid(format!(
                "Connector name configuration ({own}) doesn't match connector name in the URL ({name})"
            )));
        }
        Ok(self)
    }
}

/// A connector to create, from a request or a file.
pub struct NewConnector {
    pub name: String,
    pub config: SentConfig,
    pub initial_state: TargetState,
}

/// The body of `POST /connectors`.
#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateRequest {
    #[schema(value_type = String)]
    name: Option<serde_json::Value>,
    #[schema(value_type = SentConfig)]
    config: Option<SentConfig>,
    /// `RUNNING`, `PAUSED` or `STOPPED`.
    initial_state: Option<String>,
}

impl NewConnector {
    pub fn from_json(body: &[u8]) -> Result<Self> {
        let invalid = |message: &str| WorkerError::Invalid(message.into());
        let request: CreateRequest = parse_json(body)?;
        let name = match request.name {
            Some(serde_json::Value::String(name)) => trim(&name).to_owned(),
            Some(scalar) if scalar.is_number() || scalar.is_boolean() => scalar.to_string(),
            Some(_) => return Err(invalid("'name' must be a string")),
            None => String::new(),
        };
        let initial_state = match request.initial_state.map(|state| state.to_ascii_uppercase()).as_deref() {
            None | Some("RUNNING") => TargetState::Started,
            Some("PAUSED") => TargetState::Paused,
            Some("STOPPED") => TargetState::Stopped,
            Some(_) => return Err(invalid("'initial_state' must be RUNNING, PAUSED or STOPPED")),
        };
        let config = request.config.ok_or_else(|| invalid("The request needs a 'config' object"))?.named(&name)?;
        Ok(Self { name, config, initial_state })
    }
}

/// A byte-order mark is accepted, and if a member is repeated, its last value counts.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|error| {
        let mut message = error.to_string();
        // serde quotes a string that it did not expect, which may be a secret.
        if message.starts_with("invalid type: string")
            && let Some((_, expected)) = message.rsplit_once("\", expected")
        {
            message = format!("found a string, expected{expected}");
        }
        WorkerError::Invalid(format!("The JSON cannot be used: {message}"))
    })
}
