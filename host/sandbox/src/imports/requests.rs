//! The `requests` import: HTTP requests that run as tasks of their own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use reqwest::{Body, RequestBuilder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{AbortHandle, JoinSet};

use super::http_client::{GuardedClient, parse_url, send};
use super::io::{IoError, IoErrorKind, IoResult, Trappable};
use super::stored_body::StoredBody;
use super::view::View;
use crate::bindings::host::requests::{self, Host, Request, Response, TlsOptions};
use crate::grants::Grants;

const MAX_REQUESTS: usize = 64;
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// Past this many ports, the idle connections to all are closed.
const MAX_CLIENTS: usize = 16;

struct Ended {
    number: u64,
    outcome: IoResult<Response>,
    _held_bytes: Vec<OwnedSemaphorePermit>,
}

pub struct Requests {
    grants: Arc<Grants>,
    tls: Option<TlsOptions>,
    /// There is a client for each port.
    clients: BTreeMap<u16, GuardedClient>,
    tasks: JoinSet<Ended>,
    untaken: BTreeMap<u64, AbortHandle>,
    last_number: u64,
    response_bytes: Arc<Semaphore>,
}

impl Requests {
    pub fn new(grants: Arc<Grants>) -> Self {
        Self {
            grants,
            tls: None,
            clients: BTreeMap::new(),
            tasks: JoinSet::new(),
            untaken: BTreeMap::new(),
            last_number: 0,
            response_bytes: Semaphore::new(MAX_RESPONSE_BYTES).into(),
        }
    }

    async fn start(&mut self, request: Request, stored: Option<StoredBody>, timeout_ms: u32) -> IoResult<u64> {
        // A cancelled request counts until `take` has passed over it.
        if self.untaken.len() >= MAX_REQUESTS || self.tasks.len() >= 100 * MAX_REQUESTS {
            return Err(IoError::other(format!("a plugin may have {MAX_REQUESTS} requests that it has not taken")));
        }
        let url = parse_url(&request.url)?;
        if self.clients.len() > MAX_CLIENTS {
            self.clients.clear();
        }
        let client = match self.clients.entry(url.port_or_known_default().unwrap_or_default()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(GuardedClient::new(self.grants.clone(), false, self.tls.clone()).await?),
        };
        let mut request = client.prepare(request)?;
        if let Some(stored) = stored {
            request = request.body(Body::wrap(stored));
        }
        self.last_number += 1;
        let host = url.host_str().unwrap_or_default().into();
        let task = run(self.last_number, host, request, timeout_ms, self.response_bytes.clone());
        self.untaken.insert(self.last_number, self.tasks.spawn(task));
        Ok(self.last_number)
    }

    async fn next_ended(&mut self) -> Option<(u64, IoResult<Response>)> {
        loop {
            if let Ok(Ended { number, outcome, .. }) = self.tasks.join_next().await?
                && self.untaken.remove(&number).is_some()
            {
                return Some((number, outcome));
            }
        }
    }
}

async fn run(number: u64, host: String, request: RequestBuilder, timeout_ms: u32, budget: Arc<Semaphore>) -> Ended {
    let mut held_bytes = Vec::new();
    let reserve = |bytes: usize| {
        let too_much = |_| format!("the responses that the plugin has not taken may have {MAX_RESPONSE_BYTES} bytes");
        let permit = budget.clone().try_acquire_many_owned(bytes as u32).map_err(too_much);
        held_bytes.push(permit.map_err(|message| IoError::new(IoErrorKind::Unavailable, message))?);
        Ok(())
    };
    let outcome = tokio::time::timeout(Duration::from_millis(timeout_ms.into()), send(request, reserve)).await;
    let timed_out = |_| Err(IoError::new(IoErrorKind::TimedOut, format!("{host}: no answer in {timeout_ms} ms")));
    Ended { number, outcome: outcome.unwrap_or_else(timed_out), _held_bytes: held_bytes }
}

impl Host for View<'_, Requests> {
    fn set_tls(&mut self, options: TlsOptions) {
        self.state.tls = Some(options);
        self.state.clients.clear();
    }

    async fn start(
        &mut self,
        request: Request,
        stored: Option<requests::StoredBody>,
        timeout_ms: u32,
    ) -> Trappable<u64> {
        let stored = match stored {
            Some(requests::StoredBody { file, pieces }) => {
                let scratch = self.table.get(&file)?;
                if pieces.iter().any(|(position, len)| position.saturating_add((*len).into()) > scratch.size) {
                    return Ok(Err(IoError::other("the body reaches past the end of its scratch file")));
                }
                Some(StoredBody::new(scratch.file.clone(), pieces))
            }
            None => None,
        };
        Ok(self.state.start(request, stored, timeout_ms).await)
    }

    async fn take(&mut self, timeout_ms: u32) -> Option<(u64, IoResult<Response>)> {
        self.interruptible.wait("HTTP", timeout_ms, self.state.next_ended().map(Ok)).await.ok().flatten()
    }

    fn cancel(&mut self, number: u64) {
        if let Some(task) = self.state.untaken.remove(&number) {
            task.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::imports::testing::{TIMEOUT_MS, grants, view};

    #[tokio::test]
    async fn requests_need_a_grant_and_are_limited_in_number_and_time() {
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let other = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let to = |server: &TcpListener| {
            let url = format!("http://{}/", server.local_addr().unwrap());
            Request { method: "GET".into(), url, headers: Vec::new(), body: Vec::new() }
        };
        let mut requests = view(Requests::new(grants("sandbox.hosts", silent.local_addr().unwrap())));
        assert!(requests.take(TIMEOUT_MS).await.is_none());
        assert_eq!(requests.start(to(&other), None, 1).await.unwrap().unwrap_err().kind, IoErrorKind::Denied);

        for _ in 0..MAX_REQUESTS {
            requests.start(to(&silent), None, TIMEOUT_MS).await.unwrap().unwrap();
        }
        assert!(requests.start(to(&silent), None, 1).await.unwrap().unwrap_err().message.contains("64 requests"));
        requests.cancel(1);
        let hasty = requests.start(to(&silent), None, 1).await.unwrap().unwrap();
        let (number, outcome) = requests.take(TIMEOUT_MS).await.unwrap();
        assert_eq!((number, outcome.unwrap_err().kind), (hasty, IoErrorKind::TimedOut));
    }
}
