//! Ferrule's own response headers, and those of `access.control.allow.*` and `response.http.headers.config`.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderName, HeaderValue, Method, header};
use axum::response::Response;
use ferrule_config::RestConfig;
use tower_http::cors::{AllowOrigin, CorsLayer};

/// Warnings are headers, since strict clients break on a new member in Connect's responses.
pub const WARNING_HEADER: HeaderName = HeaderName::from_static("ferrule-warning");
/// This names the route that lists what a deleted connector has left.
pub const LEFTOVERS_HEADER: HeaderName = HeaderName::from_static("ferrule-leftovers");

enum Rule {
    Set(HeaderName, HeaderValue),
    Add(HeaderName, HeaderValue),
}

pub struct ResponseHeaders {
    cors: Option<CorsLayer>,
    rules: Arc<[Rule]>,
}

/// The default is Connect's.
pub fn allowed_methods(config: &RestConfig) -> Result<Vec<Method>, String> {
    if config.allowed_methods.is_empty() {
        return Ok(vec![Method::GET, Method::POST, Method::HEAD]);
    }
    let parse = |name: &String| {
        name.to_ascii_uppercase().parse().map_err(|_| format!("access.control.allow.methods: '{name}' is no method"))
    };
    config.allowed_methods.iter().map(parse).collect()
}

fn cors(config: &RestConfig) -> Result<CorsLayer, String> {
    let origins = &config.allowed_origins;
    let layer = CorsLayer::new().allow_methods(allowed_methods(config)?).allow_headers([
        header::CONTENT_TYPE,
        header::AUTHORIZATION,
        header::ACCEPT,
    ]);
    if origins.iter().any(|origin| origin == "*") {
        return Ok(layer.allow_origin(AllowOrigin::any()));
    }
    let wrong = |origin: &str| {
        format!("access.control.allow.origin: write '{origin}' as * or as an origin, such as https://host:port")
    };
    let parse = |origin: &String| {
        let is_exact = origin.contains("://") && !origin.contains('*');
        origin.to_ascii_lowercase().parse().ok().filter(|_| is_exact).ok_or_else(|| wrong(origin))
    };
    Ok(layer.allow_origin(origins.iter().map(parse).collect::<Result<Vec<HeaderValue>, _>>()?).allow_credentials(true))
}

/// Rules are split by commas, and one with a comma in it is quoted.
fn rules(text: &str) -> Result<Arc<[Rule]>, String> {
    let mut quoted = false;
    let is_separator = |character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    };
    let parse = |rule: &str| {
        let (head, value) = rule.split_once(':')?;
        let (action, name) = head.split_once(char::is_whitespace)?;
        let name = name.trim().parse().ok()?;
        let value = value.trim().parse().ok()?;
        match action.to_ascii_lowercase().as_str() {
            "set" => Some(Rule::Set(name, value)),
            "add" => Some(Rule::Add(name, value)),
            _ => None,
        }
    };
    let all = text.split(is_separator).map(|rule| rule.trim().trim_matches('"').trim()).filter(|rule| !rule.is_empty());
    all.map(|rule| {
        parse(rule).ok_or_else(|| {
            format!("response.http.headers.config: write '{rule}' as 'set NAME: VALUE' or 'add NAME: VALUE'")
        })
    })
    .collect()
}

impl ResponseHeaders {
    pub fn new(config: &RestConfig) -> Result<Self, String> {
        Ok(Self {
            cors: (!config.allowed_origins.is_empty()).then(|| cors(config)).transpose()?,
            rules: rules(&config.response_headers)?,
        })
    }

    pub fn add_to(&self, router: Router) -> Router {
        let rules = self.rules.clone();
        let apply = move |mut response: Response| {
            for rule in rules.iter() {
                match rule {
                    Rule::Set(name, value) => {
                        response.headers_mut().insert(name, value.clone());
                    }
                    Rule::Add(name, value) => {
                        response.headers_mut().append(name, value.clone());
                    }
                }
            }
            std::future::ready(response)
        };
        let router = match &self.cors {
            Some(cors) => router.layer(cors.clone()),
            None => router,
        };
        router.layer(axum::middleware::map_response(apply))
    }
}
