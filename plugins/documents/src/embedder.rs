//! Gets vectors from an endpoint that speaks OpenAI's embeddings API.

use std::collections::HashMap;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_http::{self as web, LOG_ANSWERS};
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use serde::Deserialize;

use crate::settings::{
    API_KEY, BATCH_SIZE, DIMENSIONS, EMBEDDING_URL, FACTOR, INITIAL_DELAY, JITTER, MAX_DELAY, MAX_RETRIES, MODEL,
    TIMEOUT,
};

/// A text that every model takes.
const PROBE: &str = "test";

pub struct Embedder {
    pub batch_size: usize,
    config: Config,
    url: String,
    headers: Vec<(String, String)>,
    /// How many requests in a row have failed.
    retries: u32,
    /// The vector or the refusal for each text of the present batch, so that a retry does not ask again.
    known: HashMap<String, Result<Vec<f32>, String>>,
}

enum Outcome {
    Vectors(Vec<Vec<f32>>),
    /// At least one of the texts is at fault.
    Refused(String),
}

#[derive(Deserialize)]
struct EmbeddingResponse {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    index: Option<usize>,
    embedding: Vec<f32>,
}

/// Returns `None` unless there are `count` finite vectors of one length.
fn parse_vectors(body: &[u8], count: usize) -> Option<Vec<Vec<f32>>> {
    let mut data = serde_json::from_slice::<EmbeddingResponse>(body).ok()?.data;
    data.sort_by_key(|item| item.index);
    let width = data.first()?.embedding.len();
    let is_valid = |(at, item): (usize, &Embedding)| {
        item.index.is_none_or(|index| index == at)
            && item.embedding.len() == width
            && item.embedding.iter().all(|n| n.is_finite())
    };
    (data.len() == count && width > 0 && data.iter().enumerate().all(is_valid))
        .then(|| data.into_iter().map(|item| item.embedding).collect())
}

impl Embedder {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let written = config.given(EMBEDDING_URL).unwrap_or_default();
        web::check_url(EMBEDDING_URL, written)?;
        let (base, query) = written.split_at(written.find('?').unwrap_or(written.len()));
        Ok(Self {
            batch_size: config.get(BATCH_SIZE).unwrap_or(1),
            config: config.clone(),
            url: format!("{}/embeddings{query}", base.trim_end_matches('/').trim_end_matches("/embeddings")),
            headers: config
                .given(API_KEY)
                .map(|key| ("authorization".into(), format!("Bearer {key}")))
                .into_iter()
                .collect(),
            retries: 0,
            known: HashMap::new(),
        })
    }

    /// Names the model and its dimensions, which two vectors must share to be comparable.
    pub fn model(&self) -> String {
        let width = self.config.given(DIMENSIONS).map(|width| format!(" at {width} dimensions"));
        format!("{}{}", self.config.given(MODEL).unwrap_or_default(), width.unwrap_or_default())
    }

    pub fn vector(&self, text: &str) -> Option<&[f32]> {
        self.known.get(text)?.as_deref().ok()
    }

    pub fn refusal(&self, text: &str) -> Option<&str> {
        self.known.get(text)?.as_ref().err().map(String::as_str)
    }

    pub fn forget(&mut self, text: &str) {
        self.known.remove(text);
    }

    pub fn forget_all(&mut self) {
        self.known.clear();
    }

    /// Afterwards each text has a vector or a refusal.
    pub fn embed(&mut self, texts: &[&str]) -> Result<()> {
        self.embed_in_chunks(texts, self.batch_size)
    }

    /// Halves a chunk that is refused until it is one text.
    fn embed_in_chunks(&mut self, texts: &[&str], chunk_size: usize) -> Result<()> {
        for chunk in texts.chunks(chunk_size) {
            match (self.request(chunk)?, chunk) {
                (Outcome::Vectors(vectors), _) => {
                    self.known.extend(chunk.iter().map(ToString::to_string).zip(vectors.into_iter().map(Ok)));
                }
                (Outcome::Refused(refusal), [only]) => {
                    self.check_model()?;
                    let reason = format!("{refusal} to this row's content of {} bytes", only.len());
                    self.known.insert(only.to_string(), Err(reason));
                }
                (Outcome::Refused(_), _) => self.embed_in_chunks(chunk, chunk.len().div_ceil(2))?,
            }
        }
        Ok(())
    }

    /// Some servers answer a wrong model as they do a wrong text, and only a harmless text tells the two apart.
    fn check_model(&mut self) -> Result<()> {
        match self.request(&[PROBE])? {
            Outcome::Vectors(_) => Ok(()),
            Outcome::Refused(refusal) => {
                Err(Error::bad_config(format!("{refusal}, whatever the text. Check {MODEL} and {DIMENSIONS}")))
            }
        }
    }

    fn request(&mut self, texts: &[&str]) -> Result<Outcome> {
        let mut body = json!({ "model": self.config.given(MODEL), "input": texts, "encoding_format": "float" });
        if let Some(dimensions) = self.config.optional::<u32>(DIMENSIONS)? {
            body["dimensions"] = dimensions.into();
        }
        runtime::count("embedding_requests", 1);
        let response = match web::send_json(&self.url, &self.headers, &body, self.config.duration(TIMEOUT)) {
            Err(error) if error.kind == ErrorKind::Retriable => {
                return Err(self.back_off(format!("the embedding endpoint: {error}"), None));
            }
            sent => sent?,
        };
        let may_quote = texts == [PROBE] || self.config.is_on(LOG_ANSWERS);
        let cause = || {
            let answer = if may_quote { web::status_and_message(&response, &[]) } else { web::status_only(&response) };
            format!("the embedding endpoint answers {answer}")
        };
        if web::is_retriable(response.status) {
            return Err(self.back_off(cause(), web::retry_after(&response)));
        }
        self.retries = 0;
        match response.status {
            200..300 => parse_vectors(&response.body, texts.len()).map(Outcome::Vectors).ok_or_else(|| {
                Error::bad_config(format!(
                    "the embedding endpoint's answer is not one vector for each text. Check {EMBEDDING_URL}"
                ))
            }),
            status if web::is_bad_body(status) => Ok(Outcome::Refused(cause())),
            _ => Err(Error::bad_config(format!("{}. Check {EMBEDDING_URL}, {MODEL} and {API_KEY}", cause()))),
        }
    }

    /// The worker does the waiting, so the task can be paused and stopped meanwhile, and shows the cause.
    fn back_off(&mut self, cause: String, retry_after: Option<Duration>) -> Error {
        let config = &self.config;
        if config.get::<u32>(MAX_RETRIES).is_ok_and(|limit| self.retries >= limit) {
            return Error::fatal(format!(
                "{cause}, after {} retries. Restart the task, or raise {MAX_RETRIES}",
                self.retries
            ));
        }
        let growth = config.get(FACTOR).unwrap_or(1f64).powi(self.retries.min(100) as i32);
        let seconds =
            (config.duration(INITIAL_DELAY).as_secs_f64() * growth).min(config.duration(MAX_DELAY).as_secs_f64());
        let random = getrandom::u32().ok().filter(|_| config.is_on(JITTER));
        let jitter = random.map_or(1.0, |random| 0.5 + f64::from(random) / f64::from(u32::MAX));
        runtime::retry_after(Duration::from_secs_f64(seconds * jitter).max(retry_after.unwrap_or_default()));
        self.retries = self.retries.saturating_add(1);
        Error::retriable(cause)
    }
}

#[cfg(test)]
mod tests {
    use ferrule_sdk::http::Response;
    use ferrule_sdk::testing::serve_http;

    use super::*;
    use crate::settings::embedding_keys;

    fn embedder(more: &[(&str, &str)]) -> Embedder {
        let pairs = [&[(EMBEDDING_URL, "http://embedder/v1/?v=1"), (MODEL, "m")], more].concat();
        Embedder::new(
            &Config::new(
                &embedding_keys(),
                pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            )
            .unwrap(),
        )
        .unwrap()
    }

    fn answer(status: u16, headers: &[(&str, &str)], body: Json) -> Response {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Response { status, headers, body: body.to_string().into() }
    }

    /// In milliseconds, until the error is no longer retriable.
    fn waits(embedder: &mut Embedder) -> Vec<u128> {
        let wait = || {
            let before = runtime::monotonic();
            (embedder.embed(&["a"]).unwrap_err().kind == ErrorKind::Retriable)
                .then(|| (runtime::monotonic() - before).as_millis())
        };
        std::iter::from_fn(wait).collect()
    }

    #[test]
    fn waits_grow_to_their_limit_and_follow_retry_after() {
        let settings =
            [(MAX_RETRIES, "4"), (INITIAL_DELAY, "100"), (FACTOR, "3"), (MAX_DELAY, "1000"), (JITTER, "false")];
        serve_http(|_| answer(503, &[], json!({})));
        assert_eq!(waits(&mut embedder(&settings)), [100, 300, 900, 1000]);
        serve_http(|_| answer(429, &[("Retry-After", "0.5")], json!({})));
        assert_eq!(waits(&mut embedder(&settings)), [500, 500, 900, 1000]);
        serve_http(|_| answer(429, &[("retry-after", "Fri, 31 Dec 2100 23:59:59 GMT")], json!({})));
        assert_eq!(waits(&mut embedder(&settings)), [3_600_000; 4]);
        serve_http(|_| answer(500, &[], json!({})));
        let jittered = waits(&mut embedder(&[(MAX_RETRIES, "50"), (FACTOR, "1")]));
        assert!(
            jittered.iter().all(|wait| (500..=1500).contains(wait)) && jittered.iter().any(|wait| *wait != jittered[0])
        );
    }

    #[test]
    fn only_the_refused_text_fails_and_vectors_follow_their_index() {
        serve_http(|request| {
            assert_eq!(request.url, "http://embedder/v1/embeddings?v=1");
            let body: Json = serde_json::from_slice(&request.body).unwrap();
            let texts = Vec::from_iter(body["input"].as_array().unwrap().iter().map(|text| text.as_str().unwrap()));
            let data =
                texts.iter().enumerate().rev().map(|(at, text)| json!({ "index": at, "embedding": [text.len()] }));
            match texts.contains(&"bad") || body["model"] != "m" {
                true => answer(400, &[], json!({ "error": { "message": "no" } })),
                false => answer(200, &[], json!({ "data": Json::from_iter(data) })),
            }
        });
        let mut right = embedder(&[]);
        right.embed(&["a", "bb", "bad", "cccc"]).unwrap();
        assert_eq!(
            ["a", "bb", "bad", "cccc"].map(|text| right.vector(text).map(|vector| vector[0])),
            [Some(1.0), Some(2.0), None, Some(4.0)]
        );
        assert_eq!(
            right.refusal("bad"),
            Some(
                "the embedding endpoint answers 400 (log.answers=true shows its message) to this row's content of 3 bytes"
            )
        );
        assert_eq!(embedder(&[(MODEL, "other")]).embed(&["a"]).unwrap_err().kind, ErrorKind::BadConfig);
        serve_http(|_| answer(200, &[], json!({ "data": [{ "embedding": [1] }] })));
        assert!(right.embed(&["a", "b"]).unwrap_err().message.contains("not one vector for each text"));
    }
}
