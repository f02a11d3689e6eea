//! Keys that the Java original has replaced. Each is honoured as its successor.

use ferrule_sdk::model::config::trim;
use ferrule_sdk::prelude::*;

/// Gives the successor's value for the old key's, or `None` if the old one asks for nothing.
pub type Translation = fn(&str, &Settings) -> Result<Option<String>, String>;

#[derive(Clone)]
pub struct OldKey {
    pub old: String,
    pub new: String,
    translation: Translation,
    /// The key keeps data from flowing, so it must not give way to a successor that says something else.
    is_filter: bool,
}

fn given<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(|value| trim(value)).filter(|value| !value.is_empty())
}

impl OldKey {
    pub fn renamed(old: &str, new: &str) -> Self {
        Self::translated(old, new, |value, _| Ok(Some(value.into())))
    }

    pub fn filter(old: &str, new: &str) -> Self {
        Self { is_filter: true, ..Self::renamed(old, new) }
    }

    pub fn translated(old: &str, new: &str, translation: Translation) -> Self {
        Self { old: old.into(), new: new.into(), translation, is_filter: false }
    }

    fn new_value(&self, settings: &Settings) -> Result<Option<String>> {
        let Some(value) = given(settings, &self.old) else { return Ok(None) };
        (self.translation)(value, settings).map_err(|reason| Problem::invalid(&self.old, value, reason).into())
    }

    /// Whether the key is set, and its successor says what it says.
    pub fn is_honoured(&self, config: &Config) -> bool {
        let wanted = self.new_value(config.settings()).ok().flatten();
        wanted.is_some_and(|wanted| config.text(&self.new).is_some_and(|actual| is_same_value(actual, &wanted)))
    }
}

/// A value is normalised once it has been checked.
fn is_same_value(one: &str, other: &str) -> bool {
    one.replace(' ', "").eq_ignore_ascii_case(&other.replace(' ', ""))
}

/// Sets the successor of each old key, unless that is set already.
pub fn honour(keys: &[OldKey], settings: &mut Settings) -> Result<()> {
    for key in keys {
        let OldKey { old, new, .. } = key;
        let Some(value) = key.new_value(settings)? else { continue };
        match given(settings, new) {
            None => drop(settings.insert(new.clone(), value)),
            Some(own) if key.is_filter && own != value => {
                return Err(Error::bad_config(format!("{old} is the old name of {new}, and they differ. Remove one")));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Gives one note for each old key that is set. The config has been through [`honour`].
pub fn notes(keys: &[OldKey], config: &Config) -> Vec<Problem> {
    let note = |key: &OldKey| {
        let OldKey { old, new, .. } = key;
        let message = if key.is_honoured(config) {
            format!("{old} is an old key. It is read as {new}, which has replaced it")
        } else {
            format!("{old} is an old key, and has no effect here. {new} has replaced it")
        };
        Problem::new(old, message)
    };
    keys.iter().filter(|key| given(config.settings(), &key.old).is_some()).map(note).collect()
}

/// Lists the old keys that the original ignores in the version that is running, and that count again.
pub fn counting_again(keys: &[OldKey], config: &Config) -> Vec<String> {
    let note = |OldKey { old, new, .. }: &OldKey| {
        format!("{old} is read as {new}, although this version of Debezium ignores it. If it is not meant, remove it")
    };
    keys.iter().filter(|key| key.is_honoured(config)).map(note).collect()
}
