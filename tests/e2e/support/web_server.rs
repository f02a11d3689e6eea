//! An HTTP server on loopback that answers as a test says, and keeps what it was sent.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};

#[derive(Clone, Debug)]
pub struct Received {
    pub at: Instant,
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Default)]
pub struct Reply {
    /// With `None`, the server never answers.
    pub status: Option<u16>,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }
}

/// A request, and the status that answered it.
type Exchange = (Received, Option<u16>);

/// The server runs until the tests end.
pub struct WebServer {
    pub url: String,
    log: Arc<Mutex<Vec<Exchange>>>,
}

impl WebServer {
    pub fn start(reply: impl FnMut(&Received) -> Reply + Send + 'static) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), log: Arc::default() };
        let log = server.log.clone();
        let reply = Arc::new(Mutex::new(reply));
        let handle = move |request: Request| async move {
            let (head, body) = request.into_parts();
            let received = Received {
                at: Instant::now(),
                method: head.method.to_string(),
                target: head.uri.to_string(),
                headers: head.headers,
                body: String::from_utf8_lossy(&axum::body::to_bytes(body, usize::MAX).await.unwrap()).into(),
            };
            let Reply { status, headers, body } = reply.lock().unwrap()(&received);
            log.lock().unwrap().push((received, status));
            let Some(status) = status else { return std::future::pending().await };
            let headers = headers.into_iter().map(|(name, value)| (HeaderName::from_static(name), value));
            (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers), body).into_response()
        };
        let router = axum::Router::new().fallback(handle);
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await })
        });
        server
    }

    pub fn received(&self) -> Vec<Received> {
        self.log.lock().unwrap().iter().map(|(received, _)| received.clone()).collect()
    }

    /// Returns the requests that got a 2xx status.
    pub fn accepted(&self) -> Vec<Received> {
        let log = self.log.lock().unwrap();
        log.iter().filter(|(_, status)| matches!(status, Some(200..300))).map(|(one, _)| one.clone()).collect()
    }
}
