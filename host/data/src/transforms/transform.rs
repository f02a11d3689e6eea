//! What each transform and predicate implements, and how one is configured.

use ferrule_model::batch::Record;
use ferrule_model::config::{Config, Key, Settings};
use ferrule_model::{Alterations, DataError, Error};

use super::record::{EditableRecord, Side};

pub trait Transform: Send {
    fn apply(&mut self, record: &mut EditableRecord<'_>) -> Result<(), DataError>;

    /// Whether a `MapRewrite` can do this transform's work. If so, the transform changes only the record's value, and
    /// in a schemaless map it looks only at names and changes values only through a `ValueChange`.
    fn supports_map_rewrite(&self) -> bool {
        false
    }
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
    pub fn configure(
        &'static self,
        settings: Settings,
        condition: Option<Condition>,
    ) -> Result<ConfiguredTransform, Error> {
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

    pub fn holds(&self, record: Record<'_>) -> Result<bool, DataError> {
        self.holds_for(&EditableRecord::new(record, None, Alterations::REFUSED))
    }
}
