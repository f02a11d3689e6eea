use std::ops::Deref;

use rdkafka::client::Client;

use crate::kafka::ffi::AsClient;

/// Drops its content on a blocking thread, since dropping a client waits for the client's threads.
pub struct BlockingDrop<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> BlockingDrop<T> {
    pub fn new(content: T) -> Self {
        Self(Some(content))
    }
}

impl<T: Send + 'static> Deref for BlockingDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("not dropped")
    }
}

impl<T: AsClient> AsClient for BlockingDrop<T> {
    type Context = T::Context;

    fn as_client(&self) -> &Client<T::Context> {
        T::as_client(self)
    }
}

impl<T: Send + 'static> Drop for BlockingDrop<T> {
    fn drop(&mut self) {
        let content = self.0.take();
        tokio::task::spawn_blocking(move || drop(content));
    }
}
