use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use wasmtime::component::Resource;

use super::files::too_many_open;
use super::{IoError, IoErrorKind, IoResult, Waiting, blocking, tls};
use crate::Grants;
use crate::bindings::host::tcp::{Host, HostConnection, TlsOptions};
use crate::instance::State;

const MAX_READ_BYTES: u32 = 1 << 20;
const KEY_STORE_TIMEOUT_MS: u32 = 30_000;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Connection {
    /// `None` after an error has left it in an unknown state.
    stream: Option<Box<dyn Stream>>,
    host: String,
    peer: String,
}

impl Connection {
    fn closed(&self) -> IoError {
        IoError::new(IoErrorKind::Unavailable, format!("{}: the connection is closed", self.peer))
    }
}

/// The addresses of a granted host, if the plugin may connect to all of them.
pub(super) async fn resolve(grants: &Grants, host: &str, port: u16) -> IoResult<Vec<SocketAddr>> {
    grants.check_host(host, port).map_err(IoError::denied)?;
    let found = tokio::net::lookup_host((host.trim_start_matches('[').trim_end_matches(']'), port)).await;
    let found = found.map_err(|error| IoError::new(IoErrorKind::Unavailable, format!("{host}: {error}")))?;
    found.map(|address| grants.check_address(address).map(|()| address).map_err(IoError::denied)).collect()
}

async fn connect(addresses: &[SocketAddr]) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(addresses).await?;
    stream.set_nodelay(true)?;
    // A peer that vanishes would otherwise look like one with nothing to say.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(10))?;
    Ok(stream)
}

impl Host for State {
    async fn read_key_store(
        &mut self,
        store: Vec<u8>,
        password: Option<String>,
        identity: bool,
    ) -> wasmtime::Result<IoResult<String>> {
        let read = move || {
            ferrule_credentials::store_as_pem(&store, password.as_deref(), identity)
                .map_err(|why| IoError::new(IoErrorKind::Other, why))
        };
        Ok(self.patience(KEY_STORE_TIMEOUT_MS, Waiting::Busy).run("the key store", blocking(read)).await)
    }
}

impl HostConnection for State {
    async fn connect(
        &mut self,
        host: String,
        port: u16,
        timeout_ms: u32,
    ) -> wasmtime::Result<IoResult<Resource<Connection>>> {
        let (grants, peer) = (self.environment.grants.clone(), format!("{host:.260}:{port}"));
        let connecting = async {
            connect(&resolve(&grants, &host, port).await?).await.map_err(|error| IoError::from_os(&peer, &error))
        };
        let stream = self.patience(timeout_ms, Waiting::Busy).run(&peer, connecting).await;
        let connection = stream.map(|stream| Connection { stream: Some(Box::new(stream)), host, peer });
        Ok(connection.and_then(|connection| self.table.push(connection).map_err(too_many_open)))
    }

    async fn start_tls(
        &mut self,
        connection: Resource<Connection>,
        options: TlsOptions,
        timeout_ms: u32,
    ) -> wasmtime::Result<IoResult<()>> {
        let patience = self.patience(timeout_ms, Waiting::Busy);
        let connection = self.table.get_mut(&connection)?;
        let Some(plain) = connection.stream.take() else { return Ok(Err(connection.closed())) };
        let secured = patience.run(&connection.peer, tls::handshake(plain, &connection.host, options)).await;
        Ok(secured.map(|stream| connection.stream = Some(stream)))
    }

    async fn read(
        &mut self,
        connection: Resource<Connection>,
        len: u32,
        timeout_ms: u32,
    ) -> wasmtime::Result<IoResult<Vec<u8>>> {
        let patience = self.patience(timeout_ms, Waiting::Idle);
        let connection = self.table.get_mut(&connection)?;
        let Connection { stream: Some(stream), peer, .. } = connection else { return Ok(Err(connection.closed())) };
        let read = async {
            let len = len.clamp(1, MAX_READ_BYTES);
            let mut data = Vec::with_capacity(len as usize);
            let mut limited = stream.take(len.into());
            limited.read_buf(&mut data).await.map_err(|error| IoError::from_os(&*peer, &error))?;
            // TLS gives a few records at a time. An error or the end shows again at the next read.
            while let Some(Ok(1..)) = limited.read_buf(&mut data).now_or_never() {}
            Ok(data)
        };
        Ok(patience.run(peer, read).await)
    }

    async fn write(
        &mut self,
        connection: Resource<Connection>,
        data: Vec<u8>,
        timeout_ms: u32,
    ) -> wasmtime::Result<IoResult<()>> {
        let patience = self.patience(timeout_ms, Waiting::Busy);
        let connection = self.table.get_mut(&connection)?;
        let Some(mut stream) = connection.stream.take() else { return Ok(Err(connection.closed())) };
        let peer = &connection.peer;
        let write = async {
            let failed = |error| IoError::from_os(peer, &error);
            stream.write_all(&data).await.map_err(failed)?;
            stream.flush().await.map_err(failed)
        };
        Ok(patience.run(peer, write).await.map(|()| connection.stream = Some(stream)))
    }

    async fn drop(&mut self, connection: Resource<Connection>) -> wasmtime::Result<()> {
        self.table.delete(connection)?;
        Ok(())
    }
}
