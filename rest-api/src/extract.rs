//! Reads a request's parts by Connect's rules, with Connect's errors.

use std::str::FromStr;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use ferrule_worker::Worker;
use serde::de::DeserializeOwned;

use crate::error::{ApiError, Result};

pub type WorkerState = axum::extract::State<Worker>;

/// Each request has the scheme of its listener, `http` or `https`, as an extension.
#[derive(Clone, Copy)]
pub struct Scheme(pub &'static str);

pub fn media_type(value: &str) -> String {
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// A part that is not of its type, such as a task that is no number, means that there is no such route.
pub struct Path<T>(pub T);

pub type Name = Path<String>;

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| ApiError::from_status(StatusCode::NOT_FOUND))
    }
}

pub struct Query(Vec<(String, String)>);

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let pairs = axum::extract::Query::try_from_uri(&parts.uri);
        pairs.map(|pairs| Self(pairs.0)).map_err(|rejection| ApiError::bad_request(rejection.body_text()))
    }
}

impl Query {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Only `true`, in any case, is true.
    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let wrong = |_| ApiError::bad_request(format!("'{name}' must be a whole number within its range"));
        self.get(name).map(|value| value.parse().map_err(wrong)).transpose()
    }
}

/// The bytes of a JSON body.
pub struct Body(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let declared =
            request.headers().get(header::CONTENT_TYPE).map(|value| media_type(value.to_str().unwrap_or_default()));
        if declared.is_some_and(|declared| declared != "application/json") {
            return Err(ApiError::from_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
        }
        read_body(request).await.map(Self)
    }
}

/// Reads up to the route's limit.
pub async fn read_body(request: Request) -> Result<Bytes> {
    Bytes::from_request(request, &()).await.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => ApiError::too_large(),
        status => ApiError::new(status, rejection.body_text()),
    })
}

impl Body {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(ferrule_config::parse_json(&self.0)?)
    }

    /// An empty body gives the default.
    pub fn json_or_default<T: DeserializeOwned + Default>(&self) -> Result<T> {
        if self.0.is_empty() { Ok(T::default()) } else { self.json() }
    }
}
