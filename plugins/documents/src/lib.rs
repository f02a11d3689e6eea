//! A sink that keeps a vector store in step with tables: one embedded document for each row.
//!
//! `changes` reads records, `plan` works out what they make of the stored documents, and `writer` embeds and stores
//! the difference. Each kind of store implements the trait in `store`.

mod added_fields;
mod changes;
mod document;
mod embedder;
mod keys;
mod plan;
mod policy;
mod settings;
mod store;
mod stores;
mod task;
#[cfg(test)]
mod tests;
mod writer;

ferrule_sdk::export!(sink task::DocumentSink);
