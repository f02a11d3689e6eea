//! The embedded log's own files. Their crate would bring librdkafka and sled, which take minutes to compile.

#![allow(dead_code, unused_imports, reason = "the targets neither trim nor wait")]

#[path = "../../host/topics/src/embedded/files/mod.rs"]
pub mod files;

/// The items that those files use of their own crate.
pub mod substitutes {
    #[derive(Clone, Debug)]
    pub enum TopicsError {
        Failed(String),
    }

    pub type Result<T> = std::result::Result<T, TopicsError>;

    #[derive(Default)]
    pub struct Fetched {
        pub batch: ferrule_model::Batch,
        pub offsets: Vec<i64>,
    }

    impl Fetched {
        pub fn is_full(&self, max_records: usize) -> bool {
            self.batch.len() >= max_records
        }
    }

    pub fn stopped_producer() -> TopicsError {
        TopicsError::Failed("stopped".into())
    }

    pub fn sync_folder(_: &std::path::Path) -> std::io::Result<()> {
        Ok(())
    }
}
