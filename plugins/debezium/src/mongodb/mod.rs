//! The transforms for MongoDB's events, whose documents are JSON text.

mod outbox;
mod structs;
mod unwrap;

pub use outbox::MongoEventRouter;
pub use unwrap::ExtractNewDocumentState;
