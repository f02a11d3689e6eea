//! The `tcp` import: connections to granted hosts, with TLS done by the worker.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use wasmtime::component::Resource;

use super::io::{IoError, IoErrorKind, IoResult, Trappable, blocking};
use super::socket::{Socket, Watch};
use super::view::View;
use super::waiting::Interruptible;
use super::{addresses, tls};
use crate::bindings::host::tcp::{Host, HostConnection, TlsOptions};
use crate::grants::Grants;
use crate::resources::{Connection, Stream};

const MAX_READ_BYTES: u32 = 1 << 20;
const KEY_STORE_TIMEOUT_MS: u32 = 30_000;

pub struct Tcp {
    pub grants: Arc<Grants>,
}

impl Host for View<'_, Tcp> {
    async fn read_key_store(&mut self, store: Vec<u8>, password: Option<String>, identity: bool) -> Trappable<String> {
        let to_pem = if identity { ferrule_credentials::identity_as_pem } else { ferrule_credentials::roots_as_pem };
        let read = blocking(move || to_pem(&store, password.as_deref()).map_err(IoError::other));
        Ok(self.interruptible.run("the key store", KEY_STORE_TIMEOUT_MS, read).await)
    }
}

impl HostConnection for View<'_, Tcp> {
    async fn connect(&mut self, host: String, port: u16, timeout_ms: u32) -> Trappable<Resource<Connection>> {
        let peer = format!("{host:.260}:{port}");
        let grants = &self.state.grants;
        let connecting = async {
            let addresses = addresses::resolve(grants, &host, port).await?;
            connect(&addresses).await.map_err(|error| IoError::from_os(&peer, &error))
        };
        let connected = self.interruptible.run(&peer, timeout_ms, connecting).await;
        let connection =
            connected.map(|(socket, watch)| Connection { stream: Some(Box::new(socket)), watch, host, peer });
        Ok(connection.and_then(|connection| self.table.push(connection).map_err(|_| IoError::too_many_handles())))
    }

    async fn start_tls(&mut self, handle: Resource<Connection>, options: TlsOptions, timeout_ms: u32) -> Trappable<()> {
        Ok(start_tls(self.table.get_mut(&handle)?, options, self.interruptible, timeout_ms).await)
    }

    async fn read(&mut self, handle: Resource<Connection>, len: u32, timeout_ms: u32) -> Trappable<Vec<u8>> {
        let Connection { stream, watch, peer, .. } = self.table.get_mut(&handle)?;
        let Some(stream) = stream else { return Ok(Err(closed(peer))) };
        let reading = async { read_available(stream, len).await.map_err(|error| IoError::from_os(&*peer, &error)) };
        let data = self.interruptible.wait(peer, timeout_ms, reading).await;
        watch.end();
        Ok(data)
    }

    async fn write(&mut self, handle: Resource<Connection>, data: Vec<u8>, timeout_ms: u32) -> Trappable<()> {
        Ok(write(self.table.get_mut(&handle)?, &data, self.interruptible, timeout_ms).await)
    }

    async fn drop(&mut self, handle: Resource<Connection>) -> wasmtime::Result<()> {
        self.table.delete(handle)?;
        Ok(())
    }
}

fn closed(peer: &str) -> IoError {
    IoError::new(IoErrorKind::Unavailable, format!("{peer}: the connection is closed"))
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<(Socket, Watch)> {
    let stream = TcpStream::connect(addresses).await?;
    stream.set_nodelay(true)?;
    // Without keepalive, a peer that has vanished looks like one with nothing to send.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(10))?;
    Socket::new(stream)
}

/// The stream is put back only on success, so any error closes the connection.
async fn start_tls(
    connection: &mut Connection,
    options: TlsOptions,
    interruptible: &Interruptible,
    timeout_ms: u32,
) -> IoResult<()> {
    let Connection { stream: slot, host, peer, .. } = connection;
    let plain = slot.take().ok_or_else(|| closed(peer))?;
    let encrypted = interruptible.run(peer, timeout_ms, tls::handshake(plain, host, options)).await?;
    *slot = Some(encrypted);
    Ok(())
}

/// The stream is put back only on success, so any error closes the connection.
async fn write(
    connection: &mut Connection,
    data: &[u8],
    interruptible: &Interruptible,
    timeout_ms: u32,
) -> IoResult<()> {
    let peer = &connection.peer;
    let mut stream = connection.stream.take().ok_or_else(|| closed(peer))?;
    let writing = async {
        let failure = |error| IoError::from_os(peer, &error);
        stream.write_all(data).await.map_err(failure)?;
        stream.flush().await.map_err(failure)
    };
    interruptible.run(peer, timeout_ms, writing).await?;
    connection.stream = Some(stream);
    Ok(())
}

/// Waits for the first bytes, and then adds all that have already arrived, up to `len`.
async fn read_available(stream: &mut Box<dyn Stream>, len: u32) -> io::Result<Vec<u8>> {
    let len = len.clamp(1, MAX_READ_BYTES);
    let mut data = Vec::with_capacity(len as usize);
    let mut limited = stream.take(len.into());
    limited.read_buf(&mut data).await?;
    // TLS returns only a few records at a time. An error or the end of the stream shows again at the next read.
    while let Some(Ok(1..)) = limited.read_buf(&mut data).now_or_never() {}
    Ok(data)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::grants::Policy;
    use crate::imports::testing::{TIMEOUT_MS, borrow, grants, view};

    #[tokio::test]
    async fn a_granted_host_can_be_used_within_the_limits() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        let mut tcp = view(Tcp { grants: grants("sandbox.hosts", address) });
        let connection = tcp.connect("127.0.0.1".into(), address.port(), TIMEOUT_MS).await.unwrap().unwrap();
        let (mut peer, _) = server.accept().await.unwrap();

        assert_eq!(tcp.read(borrow(&connection), 9, 1).await.unwrap().unwrap_err().kind, IoErrorKind::TimedOut);
        peer.write_all(b"abc").await.unwrap();
        assert_eq!(tcp.read(borrow(&connection), 1, TIMEOUT_MS).await.unwrap().unwrap(), b"a");
        tcp.write(borrow(&connection), vec![7], TIMEOUT_MS).await.unwrap().unwrap();
        assert_eq!(peer.read_u8().await.unwrap(), 7);

        let second = tcp.connect("127.0.0.1".into(), address.port(), TIMEOUT_MS).await.unwrap();
        assert!(second.unwrap_err().message.contains("too many files and connections"));
    }

    #[tokio::test]
    async fn a_connection_needs_a_grant_and_the_workers_consent() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        let policy = Arc::new(Policy { listeners: vec![address], ..Policy::default() });
        for (hosts, reason) in [(String::new(), "not granted"), (address.to_string(), "the worker's own listener")] {
            let grants = Grants::derive(policy.clone(), &[], &[("sandbox.hosts".into(), hosts)].into()).unwrap();
            let mut tcp = view(Tcp { grants: grants.into() });
            let error = tcp.connect("127.0.0.1".into(), address.port(), TIMEOUT_MS).await.unwrap().unwrap_err();
            assert!(error.kind == IoErrorKind::Denied && error.message.contains(reason), "{error}");
        }
    }
}
