//! A client for Connect's REST API.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{PATIENCE, wait_eq, wait_for};

#[derive(Clone)]
pub struct Rest {
    pub port: u16,
    agent: ureq::Agent,
    login: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub location: Option<String>,
    pub warnings: Vec<String>,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    /// The body is null if there is none, and a string if it is not JSON.
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn expect_error(self, status: u16, words: &str) {
        let body = self.expect(status);
        assert!(body["message"].as_str().unwrap().contains(words), "{body}");
    }
}

/// Gives the value of an `Authorization` header.
pub fn basic(login: &str) -> String {
    format!("Basic {}", base64::Engine::encode(&base64::prelude::BASE64_STANDARD, login))
}

impl Rest {
    pub fn new(port: u16) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_idle_connections(0);
        Self { port, agent: config.timeout_global(Some(PATIENCE)).build().into(), login: String::new() }
    }

    /// Sends `USER:PASSWORD` from now on.
    pub fn log_in(&mut self, login: &str) {
        self.login = basic(login);
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Answer, ureq::Error> {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("http://127.0.0.1:{}{path}", self.port));
        let login = Some(("Authorization", self.login.as_str())).filter(|(_, login)| !login.is_empty());
        let request =
            headers.iter().chain(&login).fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = if body.is_empty() && matches!(method, "GET" | "DELETE" | "OPTIONS") {
            self.agent.run(request.body(())?)?
        } else {
            self.agent.run(request.body(body)?)?
        };
        let text = response.body_mut().with_config().limit(1 << 30).read_to_string()?;
        Ok(Answer {
            status: response.status().as_u16(),
            location: response.headers().get("location").map(|value| value.to_str().unwrap().into()),
            warnings: response
                .headers()
                .get_all("ferrule-warning")
                .iter()
                .map(|value| value.to_str().unwrap().into())
                .collect(),
            headers: (response.headers().iter())
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
                .collect(),
            body: if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap_or(text.into()) },
        })
    }

    /// A null body is no body.
    pub fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        match body {
            Value::Null => self.try_send(method, path, &[], b""),
            body => self.try_send(method, path, &[("Content-Type", "application/json")], body.to_string().as_bytes()),
        }
        .unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, Value::Null).expect(200)
    }

    /// Sends a request about one connector, such as `("PUT", name, "/pause")`.
    pub fn on(&self, method: &str, name: &str, route: &str, body: Value) -> Answer {
        self.send(method, &format!("/connectors/{}{route}", utf8_percent_encode(name, NON_ALPHANUMERIC)), body)
    }

    #[track_caller]
    pub fn create(&self, name: &str, config: Value) {
        self.send("POST", "/connectors", json!({ "name": name, "config": config })).expect(201);
    }

    /// Pauses, resumes or stops.
    #[track_caller]
    pub fn order(&self, name: &str, verb: &str) {
        self.on("PUT", name, &format!("/{verb}"), Value::Null).expect(if verb == "stop" { 204 } else { 202 });
    }

    #[track_caller]
    pub fn status(&self, name: &str) -> Value {
        self.on("GET", name, "/status", Value::Null).expect(200)
    }

    /// Gives the connector's state, then its tasks'.
    #[track_caller]
    pub fn states(&self, name: &str) -> Vec<String> {
        let status = self.status(name);
        let all = std::iter::once(&status["connector"]).chain(status["tasks"].as_array().unwrap());
        all.map(|one| one["state"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn await_states(&self, name: &str, states: &[&str]) {
        wait_eq(|| self.states(name), states);
    }

    /// Waits until the first task has failed, and checks its trace.
    #[track_caller]
    pub fn await_failure(&self, name: &str, words: &str) -> String {
        let failed = || Some(self.status(name)["tasks"][0].clone()).filter(|task| task["state"] == "FAILED");
        let trace = wait_for(&format!("{name} to fail"), failed)["trace"].as_str().unwrap().to_owned();
        assert!(trace.contains(words), "the trace of {name} lacks {words:?}: {trace}");
        trace
    }

    /// Gives the offsets without their partitions.
    #[track_caller]
    pub fn offsets(&self, name: &str) -> Vec<Value> {
        let mut all = self.on("GET", name, "/offsets", Value::Null).expect(200);
        all["offsets"].as_array_mut().unwrap().iter_mut().map(|entry| entry["offset"].take()).collect()
    }

    /// Gives the first task's progress, which is null while there is no task.
    #[track_caller]
    pub fn progress(&self, name: &str) -> Value {
        self.get(&format!("/ferrule/v1/connectors/{name}/progress"))["tasks"][0].clone()
    }

    /// The list is empty while the topic does not exist.
    pub fn records(&self, topic: &str) -> Vec<Value> {
        let answer = self.send("GET", &format!("/ferrule/v1/topics/{topic}/records?limit=10000"), Value::Null);
        answer.body["records"].as_array().cloned().unwrap_or_default()
    }

    pub fn values(&self, topic: &str) -> Vec<Value> {
        self.records(topic).iter_mut().map(|record| record["value"].take()).collect()
    }
}
