//! A request's body that is read from a scratch file while it is sent.

use std::fs::File;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use super::files::read_at;

const CHUNK_BYTES: u32 = 1 << 20;

pub struct StoredBody {
    /// reqwest wants a body that threads can share.
    chunks: Mutex<BoxStream<'static, io::Result<Frame<Bytes>>>>,
    len: u64,
}

impl StoredBody {
    pub fn new(file: Arc<File>, pieces: Vec<(u64, u32)>) -> Self {
        let len = pieces.iter().map(|(_, len)| u64::from(*len)).sum();
        let split = |(position, len): (u64, u32)| {
            let chunk = move |at: u32| (position + u64::from(at), CHUNK_BYTES.min(len - at));
            (0..len).step_by(CHUNK_BYTES as usize).map(chunk)
        };
        let read = move |(position, len)| {
            let file = file.clone();
            async move { tokio::task::spawn_blocking(move || read_at(&file, position, len)).await? }
        };
        let chunks = stream::iter(pieces.into_iter().flat_map(split)).then(read);
        Self { chunks: Mutex::new(chunks.map_ok(|chunk| Frame::data(chunk.into())).boxed()), len }
    }
}

impl Body for StoredBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.get_mut().chunks.get_mut().poll_next_unpin(context)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len)
    }
}
