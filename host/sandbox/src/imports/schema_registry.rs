//! The `schema-registry` import: the registry that a converter's config names.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::Error;
use ferrule_model::plugin::RegisteredSchema;

use super::view::View;
use crate::bindings::host::schema_registry::{self as wit, Host};
use crate::bindings::host::types;

/// Confluent's registry takes no larger schema either.
const MAX_SCHEMA_BYTES: usize = 8 << 20;
const MAX_NAME_BYTES: usize = 4096;

/// A converter's question. `wit/converter.wit` explains each.
pub enum SchemaQuery {
    Writer { topic: String, record_name: Option<String>, format: String, text: String },
    ById(i64),
    Reader { topic: String, record_name: Option<String>, id: i64 },
}

#[async_trait]
pub trait SchemaRegistry: Send + Sync {
    async fn find(&self, query: SchemaQuery) -> Result<RegisteredSchema, Error>;
}

#[derive(Default)]
pub struct RegistryAccess {
    pub served: Option<Arc<dyn SchemaRegistry>>,
}

type Answer = Result<wit::RegisteredSchema, types::Error>;

fn check_names(names: &[&str]) -> Result<(), Error> {
    if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(Error::bad_record(format!("a name for Schema Registry may have {MAX_NAME_BYTES} bytes")));
    }
    Ok(())
}

impl RegistryAccess {
    async fn find(&self, query: SchemaQuery) -> Answer {
        let registry = self.served.as_ref();
        let registry = registry.ok_or_else(|| Error::fatal("only a converter that says so can use Schema Registry"))?;
        Ok(registry.find(query).await?.into())
    }
}

impl Host for View<'_, RegistryAccess> {
    async fn writer_schema(
        &mut self,
        topic: String,
        record_name: Option<String>,
        format: String,
        text: String,
    ) -> Answer {
        check_names(&[&topic, record_name.as_deref().unwrap_or_default(), &format])?;
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(Error::bad_record(format!("a schema may have {MAX_SCHEMA_BYTES} bytes")).into());
        }
        self.state.find(SchemaQuery::Writer { topic, record_name, format, text }).await
    }

    async fn by_id(&mut self, id: i64) -> Answer {
        self.state.find(SchemaQuery::ById(id)).await
    }

    async fn reader_schema(&mut self, topic: String, record_name: Option<String>, id: i64) -> Answer {
        check_names(&[&topic, record_name.as_deref().unwrap_or_default()])?;
        self.state.find(SchemaQuery::Reader { topic, record_name, id }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::view;

    #[tokio::test]
    async fn a_plugin_that_is_served_no_registry_gets_an_error_and_so_does_a_huge_schema() {
        let mut guest = view(RegistryAccess::default());
        assert_eq!(guest.by_id(1).await.unwrap_err().kind, types::ErrorKind::Fatal);
        let huge = guest.writer_schema("t".into(), None, "JSON".into(), " ".repeat(MAX_SCHEMA_BYTES + 1)).await;
        assert_eq!(huge.unwrap_err().kind, types::ErrorKind::BadRecord);
    }
}
