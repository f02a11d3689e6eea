//! Sends a batch as several bulk requests at once. The operations on one document share a lane, which keeps their order.

use std::collections::{BTreeMap, VecDeque};

use ferrule_lib_common::counters;
use ferrule_lib_http::is_retriable;
use ferrule_sdk::http::Response;
use ferrule_sdk::prelude::*;
use ferrule_sdk::requests;
use ferrule_sdk::runtime::Level;
use serde::Deserialize;

use crate::client::{Client, Refusal, segment};
use crate::operations::Operation;

const PATH: &str = "_bulk?filter_path=items.*.status,items.*.error.type,items.*.error.reason,items.*.error.index";
const MAX_LANES: usize = 32;
/// Fewer operations are not worth a request of their own.
const MIN_LANE_OPERATIONS: usize = 200;
/// After this many pauses in a row the worker takes over, and shows the wait in the status.
const MAX_PAUSES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const TOO_LARGE: u16 = 413;
const TOO_MANY_REQUESTS: u16 = 429;

#[derive(Deserialize)]
struct Answer {
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    #[serde(alias = "create", alias = "update", alias = "delete")]
    Index { status: u16, error: Option<ItemError> },
}

#[derive(Deserialize)]
struct ItemError {
    /// For a data stream, this is the index behind it.
    index: Option<String>,
    #[serde(flatten)]
    refusal: Refusal,
}

#[derive(Default)]
struct Lane<'a> {
    waiting: VecDeque<Operation<'a>>,
    sent: Vec<Operation<'a>>,
    pauses: u32,
}

pub struct Limits {
    pub lanes: usize,
    pub operations: usize,
    pub bytes: usize,
}

pub struct Bulk<'a> {
    pub client: &'a mut Client,
    pub limits: &'a mut Limits,
    pub drops_malformed: bool,
    /// The lines of all operations.
    pub buffer: &'a [u8],
    /// Each creation that met a document with its id, and that document's index.
    pub conflicts: Vec<(Operation<'a>, String)>,
}

impl<'a> Bulk<'a> {
    pub fn send(mut self, operations: Vec<Operation<'a>>) -> Result<()> {
        let count = operations.len().div_ceil(MIN_LANE_OPERATIONS).min(self.limits.lanes).clamp(1, MAX_LANES);
        let mut lanes = Vec::from_iter((0..count).map(|_| Lane::default()));
        operations
            .into_iter()
            .for_each(|operation| lanes[operation.hash as usize % count].waiting.push_back(operation));
        let mut in_flight = BTreeMap::new();
        let result = self.run(lanes, &mut in_flight);
        // A request that outlived this attempt could overtake those of the next.
        while !in_flight.is_empty()
            && let Some((number, _)) = requests::take(2 * self.client.timeout)
        {
            in_flight.remove(&number);
        }
        result?;
        std::mem::take(&mut self.conflicts).iter().try_for_each(|(operation, index)| self.compare(operation, index))
    }

    fn run(&mut self, lanes: Vec<Lane<'a>>, in_flight: &mut BTreeMap<u64, Lane<'a>>) -> Result<()> {
        for lane in lanes {
            in_flight.extend(self.start(lane)?);
        }
        while !in_flight.is_empty() {
            let (number, response) = self.client.take()?;
            let Some(mut lane) = in_flight.remove(&number) else { continue };
            self.settle(&mut lane, &response)?;
            in_flight.extend(self.start(lane)?);
        }
        Ok(())
    }

    fn start(&mut self, mut lane: Lane<'a>) -> Result<Option<(u64, Lane<'a>)>> {
        let mut body = Vec::new();
        while lane.sent.len() < self.limits.operations
            && let Some(operation) =
                lane.waiting.pop_front_if(|next| body.is_empty() || body.len() + next.lines.len() <= self.limits.bytes)
        {
            body.extend_from_slice(&self.buffer[operation.lines.clone()]);
            lane.sent.push(operation);
        }
        if body.is_empty() { Ok(None) } else { Ok(Some((self.client.start("POST", PATH, body)?, lane))) }
    }

    fn settle(&mut self, lane: &mut Lane<'a>, response: &Response) -> Result<()> {
        let sent = std::mem::take(&mut lane.sent);
        let (again, cause) = match response.status {
            200 => self.settle_items(sent, response)?,
            TOO_LARGE if sent.len() == 1 => {
                sent[0].record.reject("the document is larger than the server's http.max_content_length");
                return Ok(());
            }
            TOO_LARGE => {
                self.limits.bytes = sent.iter().map(|operation| operation.lines.len()).sum::<usize>() / 2;
                (sent, None)
            }
            TOO_MANY_REQUESTS if ferrule_lib_http::retry_after(response).is_none() => {
                (sent, Some(self.client.error("a bulk request", response)))
            }
            _ => return Err(self.client.error("a bulk request", response)),
        };
        again.into_iter().rev().for_each(|operation| lane.waiting.push_front(operation));
        match cause {
            None => lane.pauses = 0,
            Some(cause) if lane.pauses == MAX_PAUSES => return Err(cause),
            Some(_) => {
                runtime::count("bulk_retries", 1);
                runtime::wait(FIRST_PAUSE * 2u32.pow(lane.pauses));
                lane.pauses += 1;
            }
        }
        Ok(())
    }

    /// Returns the operations to send again, and why.
    fn settle_items(
        &mut self,
        sent: Vec<Operation<'a>>,
        response: &Response,
    ) -> Result<(Vec<Operation<'a>>, Option<Error>)> {
        let answer =
            serde_json::from_slice::<Answer>(&response.body).ok().filter(|answer| answer.items.len() == sent.len());
        let answer = answer.ok_or_else(|| {
            Error::retriable("the answer to a bulk request does not list its documents. Check connection.url")
        })?;
        let mut again: Vec<Operation<'a>> = Vec::new();
        let mut cause = None;
        for (operation, Item::Index { status, error }) in sent.into_iter().zip(answer.items) {
            let Some(ItemError { index, refusal }) = error else {
                // It must still come after an earlier operation on its document.
                let follows = operation.has_id && again.iter().any(|earlier| earlier.hash == operation.hash);
                again.extend(follows.then_some(operation));
                continue;
            };
            let reason = || format!("the server answers a document with {}", self.client.describe(status, &refusal));
            let is_update = self.buffer[operation.lines.clone()].starts_with(br#"{"update""#);
            let is_blocked = matches!(refusal.kind.as_str(), "cluster_block_exception" | "index_closed_exception");
            match status {
                409 if operation.creates_by_key => self.conflicts.push((operation, index.unwrap_or_default())),
                409 if !is_update => runtime::count("repeats_ignored", 1),
                _ if status == 409 || is_blocked || is_retriable(status) => {
                    cause.get_or_insert_with(|| Error::retriable(reason()));
                    again.push(operation);
                }
                401 | 403 | 404 => return Err(Error::fatal(reason())),
                _ if self.drops_malformed => counters::add("documents_dropped", 1, Level::Warn, reason()),
                _ => operation.record.reject(reason()),
            }
        }
        Ok((again, cause))
    }

    /// A data stream cannot replace a document, so a record whose key is taken by another would be lost.
    fn compare(&mut self, operation: &Operation<'_>, index: &str) -> Result<()> {
        let mut lines =
            serde_json::Deserializer::from_slice(&self.buffer[operation.lines.clone()]).into_iter::<Json>().flatten();
        let id = lines.next().unwrap_or_default()["create"]["_id"].take();
        let (_, mut found) =
            self.client.ask("POST", &format!("{}/_mget", segment(index)), &json!({ "ids": [id] }), &[])?;
        if found.pointer_mut("/docs/0/_source").map(Json::take) != lines.next() {
            operation.record.reject(
                "the data stream has another document with this key. To keep every record, set key.ignore=true",
            );
        }
        Ok(())
    }
}
