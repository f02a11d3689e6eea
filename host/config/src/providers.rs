//! Config providers: `${file:/path:key}`, `${directory:/path:name}` and `${env:NAME}`.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use ferrule_model::config::{Problem, Settings, split_list, trim, with_prefix};
use ferrule_topics::whole_name_regex;

use crate::files::{read_properties, read_text};
use crate::keys::{self, LITERAL_KEYS, NAME};
use crate::placeholders::{Placeholder, placeholders};
use crate::secrets::Secrets;

const PROVIDERS: &str = "config.providers";
const ALLOWED_PATHS: &str = "param.allowed.paths";
const ALLOWED_PATTERN: &str = "param.allowlist.pattern";
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_PLACEHOLDERS: usize = 1000;
const MAX_RESOLVED_BYTES: usize = 16 << 20;

/// Where a config comes from, which decides what it may read on the worker's machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The config is a file on the command line, or is stored already. It is trusted.
    Operator,
    Request,
}

/// A config with its placeholders filled in.
#[derive(Clone, Default)]
pub struct Resolved {
    /// The config as it was written, with its placeholders.
    pub written: Settings,
    pub settings: Settings,
    /// The values that providers supplied. Each is shown as its placeholder.
    pub secrets: Secrets,
    /// The placeholders that could not be filled in. Nothing may run with a config that has any.
    pub unresolved: Vec<Problem>,
}

impl Resolved {
    /// Fails unless every placeholder was filled in.
    pub fn complete(mut self) -> Result<Self, Problem> {
        if self.unresolved.is_empty() { Ok(self) } else { Err(self.unresolved.swap_remove(0)) }
    }

    /// Gives the text that was written for a key, if a provider has changed it.
    pub fn placeholder(&self, key: &str) -> Option<&String> {
        self.written.get(key).filter(|written| self.settings.get(key) != Some(written))
    }
}

type NameFilter = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// Each provider has an allow-list. If that is empty, it serves only configs from the operator.
enum Provider {
    File(Vec<PathBuf>),
    Directory(Vec<PathBuf>),
    Environment(Option<NameFilter>),
}

/// Removes `..` from a path. Links are not followed, since a mounted secret is a link that moves when it changes.
fn normalize(path: &str) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in Path::new(path).components() {
        let ends_in_name = matches!(normalized.components().next_back(), Some(Component::Normal(_)));
        if component == Component::ParentDir && ends_in_name {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}

fn take_allowed_paths(options: &mut Settings) -> Result<Vec<PathBuf>, String> {
    let check = |path: &str| {
        if !Path::new(path).is_absolute() || !Path::new(path).exists() {
            return Err(format!("{ALLOWED_PATHS}: '{path}' must be absolute, and exist"));
        }
        Ok(normalize(path))
    };
    split_list(&options.remove(ALLOWED_PATHS).unwrap_or_default()).map(check).collect()
}

fn take_allowed_names(options: &mut Settings) -> Result<Option<NameFilter>, String> {
    let Some(pattern) = options.remove(ALLOWED_PATTERN) else { return Ok(None) };
    let regex = whole_name_regex(trim(&pattern)).map_err(|reason| format!("{ALLOWED_PATTERN}: {reason}"))?;
    Ok(Some(Box::new(move |name| regex.is_match(name).unwrap_or(false))))
}

fn read_variable(placeholder: &Placeholder<'_>, allowed: Option<&NameFilter>) -> Result<String, &'static str> {
    if !placeholder.path.is_empty() {
        return Err("an environment variable has no path");
    }
    if allowed.is_some_and(|is_allowed| !is_allowed(placeholder.key)) {
        return Err("it is outside the provider's allowlist.pattern");
    }
    let (_, value) =
        std::env::vars_os().find(|(name, _)| name == placeholder.key).ok_or("there is no such variable")?;
    value.into_string().map_err(|_| "its value is not UTF-8")
}

impl Provider {
    /// An error starts with the name of the option that is wrong.
    fn new(mut options: Settings) -> Result<Self, String> {
        let class = options.remove("class").ok_or("class must be set")?;
        let provider = match trim(&class).trim_start_matches("org.apache.kafka.common.config.provider.") {
            "FileConfigProvider" => Self::File(take_allowed_paths(&mut options)?),
            "DirectoryConfigProvider" => Self::Directory(take_allowed_paths(&mut options)?),
            "EnvVarConfigProvider" => Self::Environment(take_allowed_names(&mut options)?),
            _ => {
                return Err(
                    "class must be Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider".into(),
                );
            }
        };
        // Ignoring a mistyped allow-list would allow everything.
        match options.keys().next() {
            Some(unknown) => Err(format!("{unknown} is not a setting of this provider")),
            None => Ok(provider),
        }
    }

    /// Gives the file that a placeholder is read from, or says why it may not be read.
    fn file(&self, placeholder: &Placeholder<'_>) -> Result<PathBuf, &'static str> {
        let allowed = match self {
            Self::File(allowed) | Self::Directory(allowed) if !placeholder.path.is_empty() => allowed,
            _ => return Err("it names no path"),
        };
        let path = normalize(placeholder.path);
        if !allowed.is_empty() && !allowed.iter().any(|root| path.starts_with(root)) {
            return Err("its path is outside the provider's allowed.paths");
        }
        match self {
            Self::File(_) => Ok(path),
            _ if placeholder.key.contains('/') => Err("its key must be a file's name"),
            _ => Ok(path.join(placeholder.key)),
        }
    }

    /// A request may read only what the operator has listed, also after links are followed.
    fn check_request(&self, placeholder: &Placeholder<'_>) -> Result<(), String> {
        let no_allow_list = |option: &str| {
            let key = format!("{PROVIDERS}.{}.{option}", placeholder.provider);
            Err(format!("over REST, a provider gives only what its allow-list names. Set the worker's {key}"))
        };
        match self {
            Self::Environment(None) => no_allow_list(ALLOWED_PATTERN),
            Self::Environment(Some(_)) => Ok(()),
            Self::File(allowed) | Self::Directory(allowed) if allowed.is_empty() => no_allow_list(ALLOWED_PATHS),
            Self::File(allowed) | Self::Directory(allowed) => {
                // A file that is missing is reported when it is read.
                let Ok(target) = self.file(placeholder)?.canonicalize() else { return Ok(()) };
                if !allowed.iter().flat_map(|root| root.canonicalize()).any(|root| target.starts_with(root)) {
                    return Err("a link leads outside the provider's allowed.paths".into());
                }
                Ok(())
            }
        }
    }

    fn get(&self, placeholder: &Placeholder<'_>, origin: Origin) -> Result<String, String> {
        if origin == Origin::Request {
            self.check_request(placeholder)?;
        }
        if let Self::Environment(allowed) = self {
            return Ok(read_variable(placeholder, allowed.as_ref())?);
        }
        let path = self.file(placeholder)?;
        if path.metadata().is_ok_and(|file| !file.is_file() || file.len() > MAX_FILE_BYTES) {
            return Err(format!("{} must be a regular file of at most {MAX_FILE_BYTES} bytes", path.display()));
        }
        match self {
            Self::File(_) => {
                Ok(read_properties(&path)?.swap_remove(placeholder.key).ok_or("its file has no such key")?)
            }
            _ => read_text(&path),
        }
    }
}

/// The worker's providers, by their aliases.
pub struct Providers(BTreeMap<String, Provider>);

impl Providers {
    pub(crate) fn new(worker: &Settings) -> Result<Self, String> {
        let mut providers = BTreeMap::new();
        for alias in keys::list(worker, PROVIDERS) {
            let prefix = format!("{PROVIDERS}.{alias}.");
            let provider = Provider::new(with_prefix(worker, &prefix)).map_err(|reason| format!("{prefix}{reason}"))?;
            providers.insert(alias.into(), provider);
        }
        Ok(Self(providers))
    }

    pub fn is_used_by(&self, config: &Settings) -> bool {
        config.values().any(|value| placeholders(value).next().is_some())
    }

    /// Lists the files that a config's placeholders name, whether or not they exist.
    pub fn files(&self, config: &Settings) -> Vec<PathBuf> {
        let all = config.values().flat_map(|value| placeholders(value)).take(MAX_PLACEHOLDERS);
        all.filter_map(|placeholder| self.0.get(placeholder.provider)?.file(&placeholder).ok()).collect()
    }

    fn get(&self, key: &str, placeholder: &Placeholder<'_>, origin: Origin) -> Result<String, String> {
        let remedy = format!("If the text is meant as it is, add {key} to {LITERAL_KEYS}");
        // In these two cases the text may be part of a password, so it is not quoted.
        let Some(provider) = self.0.get(placeholder.provider) else {
            return Err(format!(
                "{key} holds a placeholder whose provider is not in the worker's {PROVIDERS}. {remedy}"
            ));
        };
        if !placeholder.is_closed {
            return Err(format!("{key} holds a placeholder with no closing brace. {remedy}"));
        }
        let value = provider.get(placeholder, origin);
        value.map_err(|reason| format!("{key}: {:.500} cannot be resolved: {reason}", placeholder.text))
    }

    /// Fills in the placeholders, with blocking reads. A provided value is never searched for more placeholders.
    ///
    /// This fails only at a limit. Other problems are listed in [`Resolved::unresolved`].
    pub fn resolve(&self, written: Settings, origin: Origin) -> Result<Resolved, Problem> {
        let literal_keys = Vec::from_iter(keys::list(&written, LITERAL_KEYS).chain([NAME]));
        let mut resolved = Resolved::default();
        let mut count = 0;
        let mut bytes = 0;
        for (key, value) in &written {
            let mut filled = String::new();
            let mut copied = 0;
            for placeholder in placeholders(value).filter(|_| !literal_keys.contains(&key.as_str())) {
                match self.get(key, &placeholder, origin) {
                    Ok(secret) => {
                        filled.extend([&value[copied..placeholder.start], &secret]);
                        copied = placeholder.start + placeholder.text.len();
                        bytes += secret.len();
                        resolved.secrets.add(&secret, placeholder.text);
                    }
                    // Text that has no closing brace and names no provider is not meant as a placeholder.
                    Err(_) if !placeholder.is_closed && !self.0.contains_key(placeholder.provider) => {}
                    Err(message) => resolved.unresolved.push(Problem::new(key, message)),
                }
                count += 1;
                if count > MAX_PLACEHOLDERS || bytes > MAX_RESOLVED_BYTES {
                    let limits =
                        format!("A config may have {MAX_PLACEHOLDERS} placeholders, for {MAX_RESOLVED_BYTES} bytes");
                    return Err(Problem::new(key, limits));
                }
            }
            resolved.settings.insert(key.clone(), filled + &value[copied..]);
        }
        Ok(Resolved { written, ..resolved })
    }
}
