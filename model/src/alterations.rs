//! What `errors.strict` decides: whether a value may be changed as Kafka Connect changes it.

use std::fmt::Display;

use crate::DataError;
use crate::config::{Settings, trim};

/// Refuses to change a value under `errors.strict`, and otherwise counts the values that were changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alterations {
    is_strict: bool,
    pub count: u64,
}

impl Alterations {
    pub const KEY: &str = "errors.strict";
    pub const REFUSED: Self = Self::new(true);
    pub const ALLOWED: Self = Self::new(false);

    pub const fn new(is_strict: bool) -> Self {
        Self { is_strict, count: 0 }
    }

    /// Reads `errors.strict` from a connector's config.
    pub fn of(connector: &Settings) -> Self {
        Self::new(!connector.get(Self::KEY).is_some_and(|value| trim(value).eq_ignore_ascii_case("false")))
    }

    #[inline]
    pub fn is_strict(self) -> bool {
        self.is_strict
    }

    /// Call this before changing a value that cannot be kept as it is. `problem` gives the cause and a remedy, and
    /// never the value.
    #[cold]
    pub fn allow(&mut self, problem: impl Display) -> Result<(), DataError> {
        if self.is_strict {
            return Err(DataError::new(format!(
                "{problem}, or set {}=false to accept Kafka Connect's result",
                Self::KEY
            )));
        }
        self.count += 1;
        Ok(())
    }
}
