//! The `http` import: one request at a time to granted hosts.

use std::sync::Arc;

use super::http_client::{GuardedClient, send};
use super::io::IoResult;
use super::view::View;
use crate::bindings::host::http::{Host, Request, Response};
use crate::grants::Grants;

pub struct Http {
    grants: Arc<Grants>,
    /// The client is built at the first request, because most plugins make none.
    client: Option<GuardedClient>,
}

impl Http {
    pub fn new(grants: Arc<Grants>) -> Self {
        Self { grants, client: None }
    }
}

impl Host for View<'_, Http> {
    async fn send(&mut self, request: Request, timeout_ms: u32) -> IoResult<Response> {
        let Http { grants, client } = &mut *self.state;
        let client = match client {
            Some(client) => client,
            None => client.insert(GuardedClient::new(grants.clone(), true, None).await?),
        };
        self.interruptible.run("HTTP", timeout_ms, send(client.prepare(request)?, |_| Ok(()))).await
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use crate::imports::io::IoErrorKind;
    use crate::imports::testing::{TIMEOUT_MS, grants, view};

    /// Starts a server that redirects every request.
    async fn redirect_to(location: String) -> SocketAddr {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        let response = format!("HTTP/1.1 302 Found\r\nlocation: {location}\r\nconnection: close\r\n\r\nmoved");
        tokio::spawn(async move {
            while let Ok((mut client, _)) = server.accept().await {
                let mut lines = BufReader::new(&mut client).lines();
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                client.write_all(response.as_bytes()).await.unwrap();
            }
        });
        address
    }

    async fn request(granted: SocketAddr, method: &str, target: SocketAddr) -> IoResult<Response> {
        let url = format!("http://{target}/");
        let request = Request { method: method.into(), url, headers: Vec::new(), body: Vec::new() };
        view(Http::new(grants("sandbox.hosts", granted))).send(request, TIMEOUT_MS).await
    }

    #[tokio::test]
    async fn requests_and_redirects_stay_within_the_grants_and_limits() {
        let endless = redirect_to("/again".into()).await;
        let outward = redirect_to(format!("http://{endless}/")).await;
        assert_eq!(request(outward, "GET", endless).await.unwrap_err().kind, IoErrorKind::Denied);
        assert_eq!(request(outward, "GET", outward).await.unwrap_err().kind, IoErrorKind::Denied);
        assert_eq!(request(endless, "GET", endless).await.unwrap_err().message, "too many redirects");

        let not_followed = request(endless, "POST", endless).await.unwrap();
        assert_eq!(not_followed.status, 302);
        assert_eq!(not_followed.body, b"moved");
    }
}
