//! Config providers: `${file:/path:key}`, `${directory:/path:name}` and `${env:NAME}`.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use ferrule_model::config::{Problem, Settings, split_list, trim, with_prefix};
use ferrule_topics::whole_name_regex;

use super::input::{parse_properties, read_text};
use super::keys::NAME;
use crate::secrets::Secrets;

const LIST: &str = "config.providers";
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_PLACEHOLDERS: usize = 1000;
const MAX_RESOLVED_BYTES: usize = 16 << 20;

enum Provider {
    /// With its allowed paths. None allows all.
    File(Vec<PathBuf>),
    Directory(Vec<PathBuf>),
    Environment(Box<dyn Fn(&str) -> bool + Send + Sync>),
}

pub struct Providers(BTreeMap<String, Provider>);

/// A config, with its placeholders filled in.
#[derive(Clone, Default)]
pub struct Resolved {
    pub written: Settings,
    pub settings: Settings,
    /// Each is shown as its placeholder.
    pub secrets: Secrets,
    /// For each placeholder that stays as it is, as it does in Connect, the reason.
    pub unresolved: Vec<String>,
}

struct Placeholder<'a> {
    text: &'a str,
    provider: &'a str,
    path: &'a str,
    key: &'a str,
}

/// Each placeholder, and where it starts.
fn placeholders(value: &str) -> impl Iterator<Item = (usize, Placeholder<'_>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        loop {
            let start = done + value[done..].find("${")?;
            done = start + value[start..].find('}')? + 1;
            if let Some((provider, rest)) = value[start + 2..done - 1].split_once(':') {
                let (path, key) = rest.split_once(':').unwrap_or(("", rest));
                return Some((start, Placeholder { text: &value[start..done], provider, path, key }));
            }
        }
    })
}

/// Without `..`. As in Connect, links are not followed: a mounted secret is one.
fn normal(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in Path::new(path).components() {
        if component != Component::ParentDir || !normal.pop() {
            normal.push(component);
        }
    }
    normal
}

impl Provider {
    fn new(alias: &str, worker: &Settings) -> Result<Self, String> {
        let prefix = format!("{LIST}.{alias}.");
        let mut options = with_prefix(worker, &prefix);
        let class = options.remove("class").ok_or_else(|| format!("{prefix}class must be set"))?;
        let mut take = |name: &str| options.remove(&format!("param.{name}")).unwrap_or_default();
        let mut paths = || {
            let check = |path: &str| match Path::new(path).is_absolute() && Path::new(path).exists() {
                true => Ok(normal(path)),
                false => Err(format!("{prefix}param.allowed.paths: '{path}' must be absolute, and exist")),
            };
            split_list(&take("allowed.paths")).map(check).collect::<Result<_, _>>()
        };
        let provider = match trim(&class).trim_start_matches("org.apache.kafka.common.config.provider.") {
            "FileConfigProvider" => Self::File(paths()?),
            "DirectoryConfigProvider" => Self::Directory(paths()?),
            "EnvVarConfigProvider" => {
                let pattern =
                    worker.get(&format!("{prefix}param.allowlist.pattern")).map_or(".*", |pattern| trim(pattern));
                let regex =
                    whole_name_regex(pattern).map_err(|why| format!("{prefix}param.allowlist.pattern: {why}"))?;
                take("allowlist.pattern");
                Self::Environment(Box::new(move |name| regex.is_match(name).unwrap_or(false)))
            }
            _ => {
                return Err(format!(
                    "{prefix}class must be Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider"
                ));
            }
        };
        // An allow-list that is mistyped must not be taken for none.
        options
            .keys()
            .next()
            .map_or(Ok(provider), |key| Err(format!("{prefix}{key} is not a setting of this provider")))
    }

    /// The file that a placeholder is read from, or why it may not be.
    fn file(&self, &Placeholder { path, key, .. }: &Placeholder<'_>) -> Result<PathBuf, &'static str> {
        let (allowed, path) = match self {
            Self::File(allowed) | Self::Directory(allowed) if !path.is_empty() => (allowed, normal(path)),
            _ => return Err("it names no path"),
        };
        match self {
            _ if !allowed.is_empty() && !allowed.iter().any(|root| path.starts_with(root)) => {
                Err("its path is outside the provider's allowed.paths")
            }
            Self::File(_) => Ok(path),
            _ if key.contains('/') => Err("its key must be a file's name"),
            _ => Ok(path.join(key)),
        }
    }

    /// The inner error leaves the placeholder in place.
    fn get(&self, wanted: &Placeholder<'_>) -> Result<Result<String, &'static str>, String> {
        let path = match (self, self.file(wanted)) {
            (Self::Environment(_), _) if !wanted.path.is_empty() => {
                return Err("an environment variable has no path".into());
            }
            (Self::Environment(allows), _) if !allows(wanted.key) => {
                return Ok(Err("it is outside the provider's allowlist.pattern"));
            }
            (Self::Environment(_), _) => {
                let value = std::env::vars_os()
                    .find(|(name, _)| name == wanted.key)
                    .and_then(|(_, value)| value.into_string().ok());
                return Ok(value.ok_or("there is no such variable"));
            }
            (_, Err(reason)) => return Ok(Err(reason)),
            (Self::Directory(_), Ok(path)) if !path.is_file() => return Ok(Err("there is no such file")),
            (_, Ok(path)) => path,
        };
        if path.metadata().is_ok_and(|file| !file.is_file() || file.len() > MAX_FILE_BYTES) {
            return Err(format!("{} must be a regular file of at most {MAX_FILE_BYTES} bytes", path.display()));
        }
        let text = read_text(&path)?;
        Ok(match self {
            Self::File(_) => parse_properties(&path, &text)?.swap_remove(wanted.key).ok_or("its file has no such key"),
            _ => Ok(text),
        })
    }
}

impl Providers {
    pub fn new(worker: &Settings) -> Result<Self, String> {
        let aliases = split_list(worker.get(LIST).map_or("", String::as_str));
        aliases.map(|alias| Ok((alias.into(), Provider::new(alias, worker)?))).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_used_by(&self, config: &Settings) -> bool {
        config.values().any(|value| placeholders(value).next().is_some())
    }

    /// The files that a config reads, or would if they were there.
    pub fn files(&self, config: &Settings) -> Vec<PathBuf> {
        let all = config.values().flat_map(|value| placeholders(value)).take(MAX_PLACEHOLDERS);
        all.filter_map(|(_, wanted)| self.0.get(wanted.provider)?.file(&wanted).ok()).collect()
    }

    /// One pass, so a provided value is never read for placeholders itself. Blocks.
    pub fn resolve(&self, written: Settings) -> Result<Resolved, Problem> {
        let (mut resolved, mut count, mut bytes) = (Resolved::default(), 0, 0);
        for (key, value) in &written {
            let (mut filled, mut done) = (String::new(), 0);
            for (start, wanted) in placeholders(value).filter(|_| key != NAME) {
                let found = self
                    .0
                    .get(wanted.provider)
                    .map_or(Ok(Err("config.providers does not list its provider")), |provider| provider.get(&wanted));
                match found
                    .map_err(|why| Problem::new(key, format!("{key}: {} cannot be resolved: {why}", wanted.text)))?
                {
                    Ok(secret) => {
                        filled.extend([&value[done..start], &secret]);
                        (done, bytes) = (start + wanted.text.len(), bytes + secret.len());
                        resolved.secrets.add(&secret, wanted.text);
                    }
                    // Without its provider it may be no placeholder at all, but part of a password.
                    Err(why) if !self.0.contains_key(wanted.provider) => {
                        resolved.unresolved.push(format!("{key} seems to hold a placeholder, but {why}"))
                    }
                    Err(why) => resolved.unresolved.push(format!("{} in {key} stays as it is: {why}", wanted.text)),
                }
                count += 1;
                if count > MAX_PLACEHOLDERS || bytes > MAX_RESOLVED_BYTES {
                    return Err(Problem::new(
                        key,
                        format!("A config may have {MAX_PLACEHOLDERS} placeholders, for {MAX_RESOLVED_BYTES} bytes"),
                    ));
                }
            }
            resolved.settings.insert(key.clone(), filled + &value[done..]);
        }
        Ok(Resolved { written, ..resolved })
    }
}

impl Resolved {
    /// What was written under a key whose value a provider has changed.
    pub fn placeholder(&self, key: &str) -> Option<&String> {
        self.written.get(key).filter(|written| self.settings.get(key) != Some(written))
    }
}
