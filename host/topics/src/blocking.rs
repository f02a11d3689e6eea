use crate::error::{Result, TopicsError};

/// Runs a blocking call off tokio's workers.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    let joined = tokio::task::spawn_blocking(move || span.in_scope(call)).await;
    joined.map_err(|error| TopicsError::Failed(error.to_string()))?
}
