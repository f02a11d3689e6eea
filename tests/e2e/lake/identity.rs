//! The sources of the worker's own AWS identity. Each is a file, a variable or a mock on loopback.

use super::*;
use crate::support::databases::objections;
use crate::support::web_server::{Received, Reply, WebServer};

const EXPIRY: &str = "2099-01-01T00:00:00Z";

/// Answers as the token service and as an instance's metadata service do. Each key says where it came from.
fn issue(request: &Received) -> Reply {
    let asked = format!("{} {}", request.target, request.body);
    let role = |action: &str| {
        let credentials = format!(
            "<AccessKeyId>KeyFrom{action}</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey><SessionToken>token</SessionToken><Expiration>{EXPIRY}</Expiration>"
        );
        format!(
            "<{action}Response><{action}Result><Credentials>{credentials}</Credentials></{action}Result></{action}Response>"
        )
    };
    let body = match () {
        () if asked.contains("Action=AssumeRoleWithWebIdentity") && asked.contains("pod-token") => role("AssumeRoleWithWebIdentity"),
        () if asked.contains("Action=AssumeRole") && asked.contains("ExternalId=outside") => role("AssumeRole"),
        () if asked.contains("/latest/api/token") => "session".into(),
        () if asked.contains("/security-credentials/worker") => {
            json!({ "Code": "Success", "AccessKeyId": "from-instance", "SecretAccessKey": "dummy", "Token": "token", "Expiration": EXPIRY }).to_string()
        }
        () if asked.contains("/security-credentials/") => "worker".into(),
        () => return Reply::status(400),
    };
    Reply { body, ..Reply::status(200) }
}

#[test]
fn the_workers_identity_comes_from_each_source_but_only_for_a_granted_host() {
    let issuer = WebServer::start(issue);
    let role = json!({
        "s3.credentials.provider.class": "io.confluent.connect.s3.auth.AwsAssumeRoleCredentialsProvider",
        "s3.credentials.provider.sts.role.arn": "arn:aws:iam::123456789012:role/lake", "s3.credentials.provider.sts.role.external.id": "outside",
    });
    let keys = "AWS_ACCESS_KEY_ID=from-environment AWS_SECRET_ACCESS_KEY=dummy";
    let cases = [
        (keys.into(), json!({}), "from-environment"),
        (keys.into(), role, "KeyFromAssumeRole"),
        ("AWS_SHARED_CREDENTIALS_FILE=credentials AWS_PROFILE=lake".into(), json!({}), "from-profile"),
        (
            "AWS_WEB_IDENTITY_TOKEN_FILE=token AWS_ROLE_ARN=arn:aws:iam::123456789012:role/pod".into(),
            json!({}),
            "KeyFromAssumeRoleWithWebIdentity",
        ),
        (
            format!("AWS_EC2_METADATA_DISABLED=false AWS_EC2_METADATA_SERVICE_ENDPOINT={}", issuer.url),
            json!({}),
            "from-instance",
        ),
    ];
    for (variables, own, key) in cases {
        let [granted, other] = [(); 2].map(|()| WebServer::start(|_| Reply::status(404)));
        let mut worker = ferrule(&[("sandbox.aws.hosts", granted.url.trim_start_matches("http://"))]);
        worker.append("credentials", "[lake]\naws_access_key_id = from-profile\naws_secret_access_key = dummy\n");
        worker.append("token", "pod-token");
        worker.wrapper =
            format!("env AWS_ENDPOINT_URL_STS={} {variables}", issuer.url).split(' ').map(Into::into).collect();
        worker.start();
        let config = |store: &WebServer| {
            let config = json!({ "connector.class": "S3SinkConnector", "topics": "t", "s3.bucket.name": "b", "store.url": store.url, "format.class": "JsonFormat", "flush.size": 1 });
            merged(config, own.clone())
        };
        assert_eq!(objections(&worker, config(&granted)), "");
        let headers = granted.received().pop().unwrap_or_else(|| panic!("{key}: {:?}", issuer.received())).headers;
        assert!(headers["authorization"].to_str().unwrap().contains(&format!("Credential={key}/")), "{headers:?}");
        assert!(objections(&worker, config(&other)).contains("sandbox.aws.hosts"));
        assert!(other.received().is_empty());
    }
}
