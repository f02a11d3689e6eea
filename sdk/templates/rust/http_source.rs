//! Pages through an HTTP API, and sends each item once.

use ferrule_sdk::http::{self, Request, Response};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime;

const TIMEOUT: Duration = Duration::from_secs(30);

struct Pages {
    url: String,
    token: String,
    topic: String,
    interval: Duration,
    partition: Json,
    cursor: Option<String>,
}

impl Plugin for Pages {
    const CLASS: &str = "{{class}}";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            // The plugin can reach only the host that the operator writes under a key that has a grant.
            Key::new("url", KeyType::String, "The API's URL, with no query.").required().grants(Grant::Url(Vec::new())),
            // The worker hides a password in the log and in the task's status.
            Key::new("token", KeyType::Password, "The bearer token.").required(),
            Key::new("topic", KeyType::String, "The topic that gets the items.").required().non_empty(),
            Key::new("poll.interval.ms", KeyType::Int, "The pause after a page with no items.")
                .default(1000)
                .at_least(0),
        ]
    }
}

impl Source for Pages {
    fn start(config: &Config) -> Result<Self> {
        let url: String = config.get("url")?;
        let partition = json!({ "url": url });
        let cursor = position(&partition)?.and_then(|stored| stored.offset["cursor"].as_str().map(Into::into));
        let interval = Duration::from_millis(config.get("poll.interval.ms")?);
        Ok(Self { url, token: config.get("token")?, topic: config.get("topic")?, interval, partition, cursor })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let page = self.fetch_page()?;
        let malformed = || Error::fatal("the API's answer is not a page. Check 'url'");
        let cursor = page["cursor"].as_str().ok_or_else(malformed)?;
        for item in page["items"].as_array().ok_or_else(malformed)? {
            let (id, text) = item["id"].as_str().zip(item["text"].as_str()).ok_or_else(malformed)?;
            out.push(&self.topic, id, text)?;
        }
        if self.cursor.as_deref() != Some(cursor) {
            self.cursor = Some(cursor.into());
            // The worker stores this once the records before it are delivered.
            out.checkpoint(&self.partition, &json!({ "cursor": cursor }));
        } else if out.is_empty() {
            runtime::wait(self.interval);
        }
        Ok(())
    }
}

impl Pages {
    fn fetch_page(&self) -> Result<Json> {
        let escaped = |cursor: &String| String::from_iter(cursor.bytes().map(|byte| format!("%{byte:02X}")));
        let query = self.cursor.as_ref().map_or(String::new(), |cursor| format!("?after={}", escaped(cursor)));
        let headers = vec![("Authorization".into(), format!("Bearer {}", self.token))];
        let request = Request { method: "GET".into(), url: format!("{}{query}", self.url), headers, body: Vec::new() };
        // If the API cannot be reached, this gives an error after which the worker polls again.
        let response = http::send(request, TIMEOUT)?;
        check_status(&response)?;
        Ok(String::from_utf8_lossy(&response.body).parse().unwrap_or_default())
    }
}

fn check_status(Response { status, headers, .. }: &Response) -> Result<()> {
    match status {
        200 => Ok(()),
        401 | 403 => Err(Error::bad_config(format!("the API answers {status}. Check 'token'"))),
        429 | 500.. => {
            let header = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("Retry-After"));
            if let Some(seconds) = header.and_then(|(_, value)| value.parse().ok()) {
                runtime::retry_after(Duration::from_secs(seconds));
            }
            Err(Error::retriable(format!("the API answers {status}")))
        }
        _ => Err(Error::fatal(format!("the API answers {status}. Check 'url'"))),
    }
}

export!(source Pages);

#[cfg(test)]
mod tests {
    use ferrule_sdk::testing::{SourceTask, serve_http};

    use super::*;

    #[test]
    fn a_restart_resumes_at_the_cursor() -> Result<()> {
        serve_http(|request| {
            let items = if request.url.contains("after=") { json!([]) } else { json!([{ "id": "1", "text": "one" }]) };
            let body = json!({ "items": items, "cursor": "1" }).to_string().into();
            Response { status: 200, headers: Vec::new(), body }
        });
        let settings = [("url", "http://api/lines"), ("token", "t"), ("topic", "lines"), ("poll.interval.ms", "0")];
        let mut task = SourceTask::<Pages>::start(&settings)?;
        assert_eq!(task.poll()?[0].value, Value::from("one"));
        task.restart()?;
        assert_eq!(task.poll()?, []);
        Ok(())
    }
}
