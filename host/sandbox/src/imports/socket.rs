//! A TCP socket that tokio watches only while a guest waits for it.
//!
//! tokio's own socket wakes a thread for each packet, even while nobody reads. A database writes each change by itself,
//! so those wake-ups would cost more than the records do.

use std::io::{self, IoSlice, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

pub struct Socket(Arc<Shared>);

struct Shared {
    /// This comes first, so that it is dropped while the descriptor is still open.
    registration: Mutex<Option<(AsyncFd<RawFd>, Interest)>>,
    stream: TcpStream,
}

/// Ends the watch on a socket that may be wrapped in TLS. It does not keep the socket open.
pub struct Watch(Weak<Shared>);

impl Watch {
    /// The socket is watched again when an operation next has to wait.
    pub fn end(&self) {
        if let Some(shared) = self.0.upgrade() {
            shared.registration.lock().take();
        }
    }
}

impl Socket {
    pub fn new(stream: tokio::net::TcpStream) -> io::Result<(Self, Watch)> {
        let shared = Arc::new(Shared { registration: Mutex::default(), stream: stream.into_std()? });
        let watch = Watch(Arc::downgrade(&shared));
        Ok((Self(shared), watch))
    }

    fn poll_operation<T>(
        &self,
        context: &mut Context<'_>,
        interest: Interest,
        mut operation: impl FnMut(&TcpStream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match operation(&self.0.stream) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready!(self.poll_ready(context, interest))?,
                result => return Poll::Ready(result),
            }
        }
    }

    fn poll_ready(&self, context: &mut Context<'_>, interest: Interest) -> Poll<io::Result<()>> {
        let mut registration = self.0.registration.lock();
        let wanted = registration.as_ref().map_or(interest, |(_, watched)| *watched | interest);
        // A descriptor can be registered only once, so a narrower registration must go first.
        registration.take_if(|(_, watched)| *watched != wanted);
        let (descriptor, _) = match &mut *registration {
            Some(existing) => existing,
            empty => {
                // SAFETY: the stream is closed only after the registration is dropped.
                let descriptor = unsafe { AsyncFd::register_with_interest(self.0.stream.as_raw_fd(), wanted) }?;
                empty.insert((descriptor, wanted))
            }
        };
        let readiness = match interest.is_readable() {
            true => descriptor.poll_read_ready(context),
            false => descriptor.poll_write_ready(context),
        };
        readiness.map_ok(|mut guard| guard.clear_ready())
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll_operation(context, Interest::READABLE, |stream| {
            // SAFETY: the kernel only writes to these bytes.
            let (received, _) = rustix::io::read(stream, unsafe { buffer.unfilled_mut() })?;
            let count = received.len();
            // SAFETY: the kernel has written this many.
            unsafe { buffer.assume_init(count) };
            buffer.advance(count);
            Ok(())
        })
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_operation(context, Interest::WRITABLE, |mut stream| stream.write(data))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_operation(context, Interest::WRITABLE, |mut stream| stream.write_vectored(slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.stream.shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn reads_and_writes_that_must_wait_go_on_after_a_watch_has_ended() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = tokio::net::TcpStream::connect(server.local_addr().unwrap()).await.unwrap();
        let (mut peer, _) = server.accept().await.unwrap();
        let (mut socket, watch) = Socket::new(stream).unwrap();

        assert!(socket.read_u8().now_or_never().is_none());
        watch.end();
        assert!(socket.0.registration.lock().is_none());
        let (byte, written) = tokio::join!(socket.read_u8(), peer.write_u8(7));
        assert_eq!((byte.unwrap(), written.unwrap()), (7, ()));

        // This is more than the kernel buffers, and the socket is still watched for reads alone.
        let data = Vec::from_iter((0..32 << 20).map(|at| (at % 251) as u8));
        let mut received = vec![0; data.len()];
        tokio::try_join!(socket.write_all(&data), peer.read_exact(&mut received)).unwrap();
        assert!(received == data);

        drop(socket);
        assert_eq!(peer.read(&mut received).await.unwrap(), 0);
    }
}
