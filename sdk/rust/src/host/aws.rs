//! AWS's signatures, version 4, for requests to granted hosts.

use super::backend;
use super::http::Request;
use super::types::IoResult;

#[derive(Clone)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

#[derive(Clone)]
pub struct Role {
    pub arn: String,
    pub session_name: String,
    pub external_id: Option<String>,
}

#[derive(Clone)]
pub struct Login {
    /// Without a key, the worker signs as its machine, but only for the hosts in its `sandbox.aws.hosts`.
    pub key: Option<AccessKey>,
    /// The only one of the machine's profiles to use.
    pub profile: Option<String>,
    /// A role to assume with those credentials.
    pub role: Option<Role>,
    pub region: String,
    /// Such as `s3`.
    pub service: String,
}

/// The request must have the header `x-amz-content-sha256`, with its body's hash or `UNSIGNED-PAYLOAD`.
pub fn sign(login: &Login, request: &mut Request) -> IoResult<()> {
    request.headers = backend::sign(login, &request.method, &request.url, &request.headers)?;
    Ok(())
}
