//! Why a step of the task cannot go on.

use ferrule_lib_capture_driver::NEW_SNAPSHOT;
use ferrule_sdk::prelude::*;

use crate::offset::Offset;

pub type StepResult<T> = Result<T, StepError>;

pub enum StepError {
    /// A table or a registration has changed, so the task must plan again.
    CatalogueChanged,
    /// Changes after the offset may be gone. Some snapshot modes answer that with a new snapshot.
    ChangesLost(Error),
    Other(Error),
}

impl StepError {
    pub fn changes_lost(table: &str, offset: &Offset, cause: &str) -> Self {
        let commit = offset.position.commit;
        Self::ChangesLost(Error::fatal(format!(
            "changes to {table} after {commit} may be lost: {cause}. To lose nothing, {NEW_SNAPSHOT}, or set snapshot.mode=when_needed"
        )))
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}
