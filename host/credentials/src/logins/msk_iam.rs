//! Amazon MSK's IAM login: a presigned request for the action `kafka-cluster:Connect`.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ferrule_model::config::{Problem, Settings};
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256, PayloadHash};
use reqsign_core::Signer;
use url::form_urlencoded;

use super::{
    Exchange, JAAS, LoginError, Mechanism, Reach, SingleMessage, block_on, jaas_for, oauth, refuse_unknown_options,
};
use crate::aws::{AccessKey, AwsLogin, Role, login_error};
use crate::jaas::Jaas;
use crate::settings::problem;

const SERVICE: &str = "kafka-cluster";
const USER_AGENT: &str = "ferrule";
/// Credentials must outlast the signature, and AWS renews an instance's only five minutes before they expire.
const VALID_FOR: Duration = Duration::from_secs(300);
const ACCESS_KEY: &str = "awsRoleAccessKeyId";
const SECRET_KEY: &str = "awsRoleSecretAccessKey";
const OPTIONS: [&str; 12] = [
    "awsAddDefaultProviders",
    "awsDebugCreds",
    "awsMaxBackOffTimeMs",
    "awsMaxRetries",
    "awsProfileName",
    ACCESS_KEY,
    "awsRoleArn",
    "awsRoleExternalId",
    SECRET_KEY,
    "awsRoleSessionName",
    "awsRoleSessionToken",
    "awsStsRegion",
];

pub struct MskIam {
    jaas: Jaas,
    /// Whether the request is sent as an OAUTHBEARER token, which MSK takes too.
    is_token: bool,
}

/// A broker's name has the form `b-1.cluster.id.c2.kafka.us-east-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    let (before, _) = host.split_once(".amazonaws.com")?;
    before.rsplit('.').next()
}

/// Returns the signed query.
async fn presign(signer: &Signer<Credential>, host: &str) -> Result<String, LoginError> {
    let request = http::Request::get(format!("https://{host}/?Action=kafka-cluster%3AConnect")).body(());
    let (mut request, ()) = request.map_err(|error| LoginError::Refused(format!("{host}: {error}")))?.into_parts();
    request.extensions.insert(PayloadHash::new(EMPTY_STRING_SHA256).map_err(login_error)?);
    signer.sign(&mut request, Some(VALID_FOR)).await.map_err(login_error)?;
    Ok(request.uri.query().unwrap_or_default().into())
}

fn payload(host: &str, query: &str) -> serde_json::Value {
    let mut payload = serde_json::json!({ "version": "2020_10_22", "host": host, "user-agent": USER_AGENT });
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        payload[name.to_ascii_lowercase()] = value.into();
    }
    payload
}

impl MskIam {
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        Self::checked(jaas_for(settings, "IAMLoginModule", "")?, false)
    }

    pub fn as_token(settings: &Settings) -> Result<Self, Problem> {
        Self::checked(jaas_for(settings, oauth::MODULE, "")?, true)
    }

    fn checked(jaas: Jaas, is_token: bool) -> Result<Self, Problem> {
        refuse_unknown_options(&jaas, |option| OPTIONS.contains(&option))?;
        if jaas.get(ACCESS_KEY).is_some() && (jaas.get(SECRET_KEY).is_none() || jaas.get("awsRoleArn").is_none()) {
            return Err(problem(JAAS, format!("{ACCESS_KEY} needs {SECRET_KEY} and awsRoleArn")));
        }
        Ok(Self { jaas, is_token })
    }

    fn login(&self, region: &str) -> AwsLogin {
        let option = |name| self.jaas.get(name).map(String::from);
        let key = |(id, secret)| AccessKey { id, secret, session_token: option("awsRoleSessionToken") };
        let role = |arn| Role {
            arn,
            session_name: option("awsRoleSessionName").unwrap_or("aws-msk-iam-auth".into()),
            external_id: option("awsRoleExternalId"),
            sts_region: option("awsStsRegion").unwrap_or(region.into()),
        };
        AwsLogin {
            key: option(ACCESS_KEY).zip(option(SECRET_KEY)).map(key),
            profile: option("awsProfileName"),
            role: option("awsRoleArn").map(role),
        }
    }
}

impl Mechanism for MskIam {
    fn begin(&self, broker_host: &str) -> Result<Box<dyn Exchange>, LoginError> {
        let region = region_in(broker_host).map(String::from).or_else(|| std::env::var("AWS_REGION").ok());
        let no_region = || LoginError::Refused(format!("the name {broker_host} has no AWS region. Set AWS_REGION"));
        let region = region.ok_or_else(no_region)?;
        let signer = self.login(&region).signer(SERVICE, &region);
        if self.is_token {
            let host = format!("kafka.{region}.amazonaws.com");
            let url = format!("https://{host}/?{}&User-Agent={USER_AGENT}", block_on(presign(&signer, &host))?);
            return Ok(oauth::exchange(&BASE64_URL_SAFE_NO_PAD.encode(url), &Settings::new(), LoginError::Refused));
        }
        let message = payload(broker_host, &block_on(presign(&signer, broker_host))?).to_string();
        // MSK refuses a login with an error code, which the Kafka client reports.
        Ok(Box::new(SingleMessage { message: Some(message.into_bytes()), check_verdict: |_: &[u8]| Ok(()) }))
    }

    fn reach(&self) -> Reach {
        Reach { uses_machine_identity: self.jaas.get(ACCESS_KEY).is_none(), ..Reach::default() }
    }
}

#[cfg(test)]
mod tests {
    use reqsign_aws_v4::{RequestSigner, StaticCredentialProvider};

    use super::*;
    use crate::aws;

    /// The example is published with the IAM login of segmentio/kafka-go, which signs it with AWS's own SDK.
    #[test]
    fn the_payload_has_the_signature_of_the_published_example() {
        let at = RequestSigner::new(SERVICE, "us-east-1").with_time("2021-10-14T13:05:00Z".parse().unwrap());
        let signer = Signer::new(aws::context(), StaticCredentialProvider::new("ACCESS_KEY", "SECRET_KEY"), at);
        let query = block_on(presign(&signer, "localhost")).unwrap();
        let expected = serde_json::json!({
            "version": "2020_10_22",
            "host": "localhost",
            "user-agent": "ferrule",
            "action": "kafka-cluster:Connect",
            "x-amz-algorithm": "AWS4-HMAC-SHA256",
            "x-amz-credential": "ACCESS_KEY/20211014/us-east-1/kafka-cluster/aws4_request",
            "x-amz-date": "20211014T130500Z",
            "x-amz-expires": "300",
            "x-amz-signedheaders": "host",
            "x-amz-signature": "6b8d25f9b45b9c7db9da855a49112d80379224153a27fd279c305a5b7940d1a7",
        });
        assert_eq!(payload("localhost", &query), expected);
    }

    #[test]
    fn a_session_token_is_in_the_payload_as_it_was_given() {
        let keys = StaticCredentialProvider::new("ACCESS_KEY", "SECRET_KEY").with_session_token("a+b/c=");
        let signer = Signer::new(aws::context(), keys, RequestSigner::new(SERVICE, "us-east-1"));
        let query = block_on(presign(&signer, "localhost")).unwrap();
        assert_eq!(payload("localhost", &query)["x-amz-security-token"], "a+b/c=");
    }

    #[test]
    fn the_region_is_in_a_brokers_name() {
        assert_eq!(region_in("b-1.shop.ab12cd.c2.kafka.eu-west-1.amazonaws.com"), Some("eu-west-1"));
        assert_eq!(region_in("boot-x.c1.kafka-serverless.us-east-2.amazonaws.com"), Some("us-east-2"));
        assert_eq!(region_in("b-1.shop.ab12cd.c2.kafka.cn-north-1.amazonaws.com.cn"), Some("cn-north-1"));
        assert_eq!(region_in("kafka.internal"), None);
    }
}
