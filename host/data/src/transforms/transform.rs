//! What each transform and predicate implements, and how one is configured.

use ferrule_model::batch::Record;
use ferrule_model::config::{Config, Key, Settings};
use ferrule_model::{Alterations, DataError, Error};

use super::record::{EditableRecord, Side};
use crate::expressions::Subject;

pub trait Transform: Send {
    fn apply(&mut self, record: &mut EditableRecord<'_>) -> Result<(), DataError>;

    /// Whether a `MapRewrite` can do this transform's work. If so, the transform changes only the record's value, and
    /// in a schemaless map it looks only at names and changes values only through a `ValueChange`.
    fn supports_map_rewrite(&self) -> bool {
        false
    }

    /// Returns the transform if all that it does is to drop records.
    fn as_selector(&self) -> Option<&dyn Selector> {
        None
    }
}

pub trait Selector {
    fn keeps(&self, subject: &Subject<'_>) -> Result<bool, DataError>;
}

impl<F: FnMut(&mut EditableRecord<'_>) -> Result<(), DataError> + Send> Transform for F {
    fn apply(&mut self, record: &mut EditableRecord<'_>) -> Result<(), DataError> {
        self(record)
    }
}

pub type BuildResult = Result<Box<dyn Transform>, Error>;
pub type Predicate = Box<dyn Fn(&EditableRecord<'_>) -> Result<bool, DataError> + Send + Sync>;

/// Makes a transform of a closure.
pub fn per_record(apply: impl FnMut(&mut EditableRecord<'_>) -> Result<(), DataError> + Send + 'static) -> BuildResult {
    Ok(Box::new(apply))
}

pub struct TransformClass {
    pub name: String,
    pub keys: fn() -> Vec<Key>,
    pub(super) side: Side,
    pub(super) build: fn(&Config, Side) -> BuildResult,
}

pub struct ConfiguredTransform {
    pub(super) class: &'static str,
    pub(super) transform: Box<dyn Transform>,
    pub(super) condition: Option<Condition>,
}

impl TransformClass {
    /// Pairs each key that Kafka has renamed with its new name.
    pub fn old_keys(&self) -> &'static [(&'static str, &'static str)] {
        if self.name.contains(".ReplaceField$") { &[("whitelist", "include"), ("blacklist", "exclude")] } else { &[] }
    }

    pub fn configure(
        &'static self,
        mut settings: Settings,
        condition: Option<Condition>,
    ) -> Result<ConfiguredTransform, Error> {
        for (old, new) in self.old_keys() {
            let Some(value) = settings.remove(*old) else { continue };
            if *settings.entry(new.to_string()).or_insert_with(|| value.clone()) != value {
                return Err(Error::bad_config(format!("{old} is the old name of {new}, and they differ. Remove one")));
            }
        }
        let config = Config::new(&(self.keys)(), settings)?;
        Ok(ConfiguredTransform { class: &self.name, transform: (self.build)(&config, self.side)?, condition })
    }
}

pub struct PredicateClass {
    pub name: String,
    pub keys: fn() -> Vec<Key>,
    pub(super) build: fn(&Config) -> Result<Predicate, Error>,
}

/// Says which records a transform applies to.
pub struct Condition {
    predicate: Predicate,
    negate: bool,
}

impl PredicateClass {
    pub fn configure(&self, settings: Settings, negate: bool) -> Result<Condition, Error> {
        let config = Config::new(&(self.keys)(), settings)?;
        Ok(Condition { predicate: (self.build)(&config)?, negate })
    }
}

impl Condition {
    pub(super) fn holds_for(&self, record: &EditableRecord<'_>) -> Result<bool, DataError> {
        Ok((self.predicate)(record)? != self.negate)
    }

    /// Only a sink's records have an offset.
    pub fn holds(&self, record: Record<'_>, offset: Option<i64>) -> Result<bool, DataError> {
        self.holds_for(&EditableRecord::new(record, offset, Alterations::REFUSED))
    }
}
