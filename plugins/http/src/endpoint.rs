//! Sends one request, and works out what its response means.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_http::{self as web, LOG_ANSWERS};
use ferrule_sdk::http::{self, Request, Response};
use ferrule_sdk::prelude::*;

use crate::settings::{
    MAX_REFUSALS, METHOD, PASSWORD, REJECT_STATUSES, TIMEOUT, TOKEN, TOKEN_HEADER, URL, USER, check_header, invalid,
};
use crate::target::Target;

/// This keeps `Retry-After: 0` from making a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(300);

pub enum Outcome {
    Accepted,
    /// At least one of the records is at fault.
    Refused(String),
}

pub struct Endpoint {
    auth_header: Option<(String, String)>,
    /// Every spelling of the login, since a server may repeat it.
    secrets: Vec<String>,
    logs_answers: bool,
    is_strict: bool,
    timeout: Duration,
    reject_statuses: Vec<u16>,
    max_refusals: u32,
    /// How many single records were refused since the last success.
    refusals: u32,
}

impl Endpoint {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let token = config.given(TOKEN);
        let password = config.given(PASSWORD);
        let basic = config.given(USER).map(|user| format!("{user}:{}", password.unwrap_or_default()));
        let basic = basic.map(|login| BASE64_STANDARD.encode(login));
        let auth_header = match (token, config.given(TOKEN_HEADER), &basic) {
            (_, _, None) if password.is_some() => return Err(invalid(PASSWORD, "Set http.auth.user too")),
            (Some(_), _, Some(_)) => return Err(invalid(TOKEN, "Set either it or http.auth.user")),
            (None, Some(_), _) => return Err(invalid(TOKEN_HEADER, "Set http.auth.token too")),
            (Some(token), Some(header), None) => {
                check_header(TOKEN_HEADER, header, "")?;
                Some((header.into(), token.into()))
            }
            (Some(token), None, None) => Some(("authorization".into(), format!("Bearer {token}"))),
            (None, None, basic) => basic.as_ref().map(|basic| ("authorization".into(), format!("Basic {basic}"))),
        };
        check_header(TOKEN, "authorization", token.unwrap_or_default())?;
        let can_reject =
            |status: &u16| matches!(status, 400 | 402 | 404..=406 | 409..500) && !web::is_retriable(*status);
        let statuses = config.list(REJECT_STATUSES).into_iter().map(|status| status.parse().ok().filter(can_reject));
        let remedy = || invalid(REJECT_STATUSES, "List 4xx statuses other than 401, 403, 407, 408, 425 and 429");
        Ok(Self {
            auth_header,
            secrets: [basic.as_deref(), token, password].into_iter().flatten().map(Into::into).collect(),
            logs_answers: config.is_on(LOG_ANSWERS),
            is_strict: config.is_strict(),
            timeout: config.duration(TIMEOUT),
            reject_statuses: statuses.collect::<Option<_>>().ok_or_else(remedy)?,
            max_refusals: config.get(MAX_REFUSALS).unwrap_or_default(),
            refusals: 0,
        })
    }

    fn describe(&self, response: &Response) -> String {
        let answer = if self.logs_answers {
            web::status_and_message(response, &self.secrets)
        } else {
            web::status_only(response)
        };
        format!("the endpoint answers {answer}")
    }

    /// Sends a body of `count` records.
    ///
    /// The worker waits out a retriable error, so the task shows the cause, and can be paused and stopped meanwhile.
    pub fn send(
        &mut self,
        Target { method, url, mut headers }: Target,
        body: Vec<u8>,
        count: usize,
    ) -> Result<Outcome> {
        let is_delete = method == "DELETE";
        headers.extend(self.auth_header.clone());
        runtime::count("http_requests", 1);
        let response = http::send(Request { method, url, headers, body }, self.timeout)?;
        let remedy = match response.status {
            207 if self.is_strict => {
                "That does not say that it took every record. If it did, set errors.strict=false".into()
            }
            200..300 => {
                self.refusals = 0;
                return Ok(Outcome::Accepted);
            }
            // The row is gone already, as when a tombstone comes again after a crash.
            404 | 410 if is_delete => return Ok(Outcome::Accepted),
            status if web::is_retriable(status) => {
                if let Some(wait) = web::retry_after(&response) {
                    runtime::retry_after(wait.max(SHORTEST_WAIT));
                }
                return Err(Error::retriable(self.describe(&response)));
            }
            status if self.reject_statuses.contains(&status) => {
                self.refusals += u32::from(count == 1);
                if self.refusals <= self.max_refusals {
                    return Ok(Outcome::Refused(self.describe(&response)));
                }
                let refused = self.refusals;
                format!("It has refused {refused} records in a row. Check what it expects, or raise {MAX_REFUSALS}")
            }
            300..=399 => format!("This redirect would drop the body. Set {URL} to where it leads"),
            401 | 403 | 407 => format!("Check {TOKEN}, or {USER} and {PASSWORD}, and their rights"),
            _ => format!("Check {URL}, {METHOD} and the headers. If the record is at fault, add to {REJECT_STATUSES}"),
        };
        Err(Error::bad_config(format!("{}. {remedy}", self.describe(&response))))
    }
}
