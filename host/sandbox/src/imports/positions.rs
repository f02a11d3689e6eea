//! The `positions` import: a source's stored offsets and state.

use std::sync::Arc;

use ferrule_model::Error;

use super::view::View;
use crate::bindings::host::positions::{Host, Position};
use crate::bindings::host::types;
use crate::environment::PositionReader;

pub struct Positions {
    pub reader: Option<Arc<dyn PositionReader>>,
}

impl Host for View<'_, Positions> {
    async fn get(&mut self, partition: String) -> Result<Option<Position>, types::Error> {
        let reader = self.state.reader.as_ref().ok_or_else(|| Error::fatal("only a source has positions"))?;
        Ok(reader.position(&partition).await?.map(Into::into))
    }
}

#[cfg(test)]
mod tests {
    use ferrule_model::plugin;

    use super::*;
    use crate::imports::testing::view;

    struct Echo;

    #[async_trait::async_trait]
    impl PositionReader for Echo {
        async fn position(&self, partition: &str) -> Result<Option<plugin::Position>, Error> {
            Ok(Some(plugin::Position { offset: partition.into(), state: Vec::new(), stale: false }))
        }
    }

    #[tokio::test]
    async fn only_a_source_has_positions() {
        let mut source = view(Positions { reader: Some(Arc::new(Echo)) });
        assert_eq!(source.get("{}".into()).await.unwrap().unwrap().offset, "{}");
        let mut sink = view(Positions { reader: None });
        assert_eq!(sink.get("{}".into()).await.unwrap_err().kind, types::ErrorKind::Fatal);
    }
}
