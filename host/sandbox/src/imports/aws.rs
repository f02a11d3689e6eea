//! The `aws` import: signs requests to granted hosts.

use std::sync::Arc;

use ferrule_credentials::LoginError;
use ferrule_credentials::aws::{AccessKey, AwsLogin, Role};

use super::http_client::parse_url;
use super::io::{IoError, IoErrorKind, IoResult};
use super::view::View;
use crate::bindings::host::aws::{self, Host, Login};
use crate::grants::Grants;

/// To find credentials may take several requests.
const TIMEOUT_MS: u32 = 30_000;

type Headers = Vec<(String, String)>;

pub struct Aws {
    pub grants: Arc<Grants>,
}

impl Host for View<'_, Aws> {
    async fn sign(&mut self, login: Login, method: String, url: String, headers: Headers) -> IoResult<Headers> {
        let Login { key, profile, role, region, service } = login;
        let url = parse_url(&url)?;
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        self.state.grants.check_host(host, port).map_err(IoError::denied)?;
        if key.is_none() {
            self.state.grants.check_aws_identity(host, port).map_err(IoError::denied)?;
        }
        // The region becomes part of the token service's name.
        if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(IoError::other("an AWS region has only letters, digits, '-' and '_'"));
        }
        let mut request = http::Request::builder().method(method.as_str()).uri(url.as_str());
        // With a `Host` of its own, the plugin could get a signature for another server.
        for (name, value) in headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("host")) {
            request = request.header(name, value);
        }
        let (mut request, ()) = request.body(()).map_err(IoError::other)?.into_parts();
        let to_key = |aws::AccessKey { id, secret, session_token }| AccessKey { id, secret, session_token };
        let to_role = |aws::Role { arn, session_name, external_id }| Role {
            arn,
            session_name,
            external_id,
            sts_region: region.clone(),
        };
        let login = AwsLogin { key: key.map(to_key), profile, role: role.map(to_role) };
        let signing = async {
            login.sign(&service, &region, &mut request).await.map_err(|error| match error {
                LoginError::Outage(message) => IoError::new(IoErrorKind::Unavailable, message),
                LoginError::Refused(message) => IoError::other(message),
            })
        };
        self.interruptible.run("AWS credentials", TIMEOUT_MS, signing).await?;
        let signed = request.headers.iter();
        Ok(signed.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::{grants, view};

    #[tokio::test]
    async fn a_signature_is_for_a_granted_host_and_the_machines_identity_needs_its_own_grant() {
        let mut aws = view(Aws { grants: grants("sandbox.hosts", "127.0.0.1:9000") });
        let mut sign = async |url: &str, has_key: bool| {
            let key = aws::AccessKey { id: "dummy".into(), secret: "dummy".into(), session_token: None };
            let (region, service) = ("us-east-1".into(), "s3".into());
            let login = Login { key: has_key.then_some(key), profile: None, role: None, region, service };
            aws.sign(login, "GET".into(), url.into(), vec![("Host".into(), "other".into())]).await
        };
        let headers = sign("http://127.0.0.1:9000/a", true).await.unwrap();
        assert!(headers.iter().any(|(_, value)| value.contains("Credential=dummy/")));
        assert!(headers.iter().all(|(_, value)| value != "other"));
        assert!(sign("http://127.0.0.1:9001/a", true).await.unwrap_err().message.contains("sandbox.hosts"));
        assert!(sign("http://127.0.0.1:9000/a", false).await.unwrap_err().message.contains("sandbox.aws.hosts"));
    }
}
