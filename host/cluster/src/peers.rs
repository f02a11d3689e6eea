//! Sends requests to other workers, and keeps track of those that cannot be reached.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_config::{Access, Caller, RestConfig, Result, WorkerError};
use ferrule_control::{CALLS_PATH, PeerRequest, PeerResponse, SIGNATURE_HEADER, malformed_call};
use ferrule_credentials::http::{self, read_body, root_cause};
use ferrule_credentials::{Renewing, verification};
use futures_util::future::join_all;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::group::Group;
use crate::log::ClusterLog;
use crate::signature::{VALID_FOR, sign};
use crate::state::members::MemberInfo;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 256 << 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct Peers {
    log: Arc<ClusterLog>,
    http: Renewing<reqwest::Client>,
    /// This has the members that the last request did not reach.
    outages: Mutex<BTreeMap<String, Outage>>,
    outage_began: Notify,
}

#[derive(Clone)]
pub struct Outage {
    pub cause: String,
    pub since: Instant,
}

fn unreachable(url: &str, cause: &str) -> WorkerError {
    WorkerError::Unavailable(format!(
        "The worker at {url} cannot be reached: {cause}. Check its listeners and rest.advertised.* settings. By default \
         a worker listens only on loopback, which other machines cannot reach"
    ))
}

impl Peers {
    /// As in Connect, a worker presents and trusts the same certificates as its listeners.
    pub fn new(log: Arc<ClusterLog>, rest: &RestConfig) -> Result<Self, String> {
        let listener_tls = rest.listeners.iter().find_map(|listener| listener.tls.as_ref());
        let settings = listener_tls.map(|(settings, _)| settings.clone()).unwrap_or_default();
        let verification = verification(&settings, "https:");
        let http = Renewing::new(&settings, move |certificates| {
            let client = http::client(certificates.client_config(verification)?);
            client.pool_max_idle_per_host(0).connect_timeout(CONNECT_TIMEOUT).build().map_err(root_cause)
        })?;
        Ok(Self { log, http, outages: Mutex::default(), outage_began: Notify::new() })
    }

    pub fn outage(&self, member: &str) -> Option<Outage> {
        self.outages.lock().get(member).cloned()
    }

    /// Gives up when the member leaves the group, as one that is frozen does.
    pub async fn send(&self, member: &str, request: PeerRequest) -> Result<PeerResponse> {
        let gone = || {
            WorkerError::Unavailable(
                "The worker that has to answer has left, and a rebalance is expected. Ask again".into(),
            )
        };
        let info = self.log.state.lock().members.info.get(member).cloned().ok_or_else(gone)?;
        let mut changed = self.log.changed.subscribe();
        let has_left = async {
            while self.log.state.lock().members.info.contains_key(member) && changed.changed().await.is_ok() {}
        };
        let response = tokio::select! {
            response = self.send_signed(&info, request) => response,
            () = has_left => return Err(gone()),
        };
        let response = response.map_err(|cause| unreachable(&info.url, &cause));
        match &response {
            Ok(_) => self.record_success(member, &info.url),
            Err(error) => self.record_failure(member, error),
        }
        response
    }

    /// Both the call and its answer are MessagePack.
    pub async fn call(&self, member: &str, call: &(impl Serialize + Sync)) -> Result<Value> {
        let request = PeerRequest {
            method: Method::POST,
            path: CALLS_PATH.into(),
            headers: HeaderMap::new(),
            body: rmp_serde::to_vec_named(call).map_err(malformed_call)?,
            caller: Caller { access: Access::Admin, user: None },
        };
        let response = self.send(member, request).await?;
        if !response.status.is_success() {
            return Err(malformed_call(String::from_utf8_lossy(&response.body)));
        }
        rmp_serde::from_slice::<Result<Value>>(&response.body).map_err(malformed_call)?
    }

    async fn send_signed(&self, to: &MemberInfo, request: PeerRequest) -> Result<PeerResponse, String> {
        let signature = sign(&to.key, &request);
        let sent = self
            .http
            .current()
            .request(request.method, format!("{}{}", to.url, request.path))
            .headers(request.headers)
            .header(SIGNATURE_HEADER, signature)
            .body(request.body)
            .send();
        let mut response = sent.await.map_err(root_cause)?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = read_body(&mut response, MAX_RESPONSE_BYTES).await.map_err(root_cause)?;
        let body = body.ok_or_else(|| format!("its answer has over {MAX_RESPONSE_BYTES} bytes"))?;
        if status == StatusCode::UNAUTHORIZED {
            return Err(format!(
                "the signature is refused, so another worker answers there, or the clocks differ by over {} s",
                VALID_FOR.as_secs()
            ));
        }
        Ok(PeerResponse { status, headers, body })
    }

    fn record_success(&self, member: &str, url: &str) {
        if self.outages.lock().remove(member).is_some() {
            tracing::info!("the worker at {url} can be reached again");
        }
    }

    fn record_failure(&self, member: &str, error: &WorkerError) {
        let cause = error.to_string();
        let mut outages = self.outages.lock();
        if let Some(outage) = outages.get_mut(member) {
            outage.cause = cause;
        } else {
            tracing::warn!("{cause}");
            outages.insert(member.into(), Outage { cause, since: Instant::now() });
            self.outage_began.notify_one();
        }
    }

    /// Probes each new member before a request depends on it, and again for as long as it cannot be reached.
    pub async fn keep_probing(&self, group: &Group) {
        let mut changed = self.log.changed.subscribe();
        let mut probed = BTreeSet::new();
        loop {
            let mut urls = self.member_urls();
            urls.retain(|member, _| group.is_member() && !group.is_this_worker(member));
            self.outages.lock().retain(|member, _| urls.contains_key(member));
            let due = urls.iter().filter(|(member, _)| !probed.contains(*member) || self.outage(member).is_some());
            join_all(due.map(|(member, url)| self.probe(member, url))).await;
            probed = urls.into_keys().collect();
            if self.outages.lock().is_empty() {
                tokio::select! {
                    _ = changed.changed() => {}
                    () = self.outage_began.notified() => {}
                }
            } else {
                sleep(PROBE_RETRY_DELAY).await;
            }
        }
    }

    fn member_urls(&self) -> BTreeMap<String, String> {
        self.log.state.lock().members.info.iter().map(|(member, info)| (member.clone(), info.url.clone())).collect()
    }

    async fn probe(&self, member: &str, url: &str) {
        let request = PeerRequest {
            method: Method::GET,
            path: "/ferrule/v1/session".into(),
            headers: HeaderMap::new(),
            body: Vec::new(),
            caller: Caller { access: Access::ReadOnly, user: None },
        };
        if timeout(PROBE_TIMEOUT, self.send(member, request)).await.is_err() {
            let cause = format!("no answer in {} s", PROBE_TIMEOUT.as_secs());
            self.record_failure(member, &unreachable(url, &cause));
        }
    }
}
