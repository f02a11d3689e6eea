//! The Kafka logins that need more than a password: OAuth, Kerberos and Amazon MSK's IAM.

mod gssapi;
mod kerberos;
mod msk_iam;
mod oauth;
mod tokens;

use ferrule_model::config::{Problem, Settings};

use self::kerberos::Kerberos;
use self::msk_iam::MskIam;
use self::oauth::OAuth;
pub use self::tokens::{TokenClient, TokenSource};
use crate::jaas::Jaas;
use crate::settings::{non_empty, problem};

const JAAS: &str = "sasl.jaas.config";
const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";

/// The Java classes whose work is done here, by their simple names.
const KNOWN_CLASSES: [&str; 9] = [
    "ClientCredentialsJwtRetriever",
    "ClientJwtValidator",
    "DefaultJwtRetriever",
    "DefaultJwtValidator",
    "FileJwtRetriever",
    "IAMClientCallbackHandler",
    "IAMOAuthBearerLoginCallbackHandler",
    "JaasClientOauthLoginCallbackHandler",
    "OAuthBearerLoginCallbackHandler",
];

#[derive(Debug)]
pub enum LoginError {
    /// Another attempt may succeed.
    Outage(String),
    Refused(String),
}

/// One connection's side of a SASL exchange. Its calls block.
pub trait Exchange {
    /// Answers the broker's message, or returns `None` when the login is complete. The first call gets no bytes.
    fn respond(&mut self, challenge: &[u8]) -> Result<Option<Vec<u8>>, LoginError>;
}

/// An exchange of one message, which the broker answers with its verdict.
struct SingleMessage<F> {
    message: Option<Vec<u8>>,
    check_verdict: F,
}

impl<F: Fn(&[u8]) -> Result<(), LoginError>> Exchange for SingleMessage<F> {
    fn respond(&mut self, challenge: &[u8]) -> Result<Option<Vec<u8>>, LoginError> {
        match self.message.take() {
            Some(message) => Ok(Some(message)),
            None => (self.check_verdict)(challenge).map(|()| None),
        }
    }
}

/// What a login uses on the worker's machine, and whom it asks.
#[derive(Default, PartialEq)]
pub struct Reach {
    pub files: Vec<String>,
    pub servers: Vec<String>,
    /// Whether it logs in as the machine: with its ticket cache, or with its AWS credentials.
    pub uses_machine_identity: bool,
}

trait Mechanism: Send {
    fn begin(&self, broker_host: &str) -> Result<Box<dyn Exchange>, LoginError>;

    fn reach(&self) -> Reach;
}

pub struct KafkaLogin(Box<dyn Mechanism>);

fn class_name<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    non_empty(settings, key)?.rsplit('.').next()
}

/// `usage` shows the line that `module` needs.
fn jaas_for(settings: &Settings, module: &str, usage: &str) -> Result<Jaas, Problem> {
    let jaas = non_empty(settings, JAAS).and_then(Jaas::parse).filter(|jaas| jaas.module == module);
    jaas.ok_or_else(|| problem(JAAS, format!("write it as: ...{module} required{usage}; A JAAS file is not read")))
}

/// An option that is not known might have changed who logs in, so it is refused.
fn refuse_unknown_options(jaas: &Jaas, is_known: impl Fn(&str) -> bool) -> Result<(), Problem> {
    match jaas.options.keys().find(|option| !is_known(option) && jaas.get(option).is_some()) {
        Some(option) => Err(problem(JAAS, format!("the option {option:.100} is not supported. Remove it"))),
        None => Ok(()),
    }
}

/// A login runs on a thread of the Kafka client, which has no runtime.
fn block_on<T>(work: impl Future<Output = Result<T, LoginError>>) -> Result<T, LoginError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| LoginError::Outage(error.to_string()))?.block_on(work)
}

impl KafkaLogin {
    pub const MECHANISMS: [&str; 3] = ["GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM"];

    /// Opens no file and no connection. `mechanism` must be one of [`Self::MECHANISMS`].
    pub fn new(mechanism: &str, settings: &Settings) -> Result<Self, Problem> {
        let is_iam_token = class_name(settings, LOGIN_HANDLER) == Some("IAMOAuthBearerLoginCallbackHandler");
        Ok(Self(match mechanism {
            "GSSAPI" => Box::new(Kerberos::new(settings)?),
            "OAUTHBEARER" if is_iam_token => Box::new(MskIam::as_token(settings)?),
            "OAUTHBEARER" => Box::new(OAuth::new(settings)?),
            _ => Box::new(MskIam::new(settings)?),
        }))
    }

    /// Whether a setting that ends in `.class` may name this class.
    pub fn replaces(class: &str) -> bool {
        class.rsplit('.').next().is_some_and(|name| KNOWN_CLASSES.contains(&name))
    }

    /// Blocks while it gets a token or a ticket.
    pub fn begin(&self, broker_host: &str) -> Result<Box<dyn Exchange>, LoginError> {
        self.0.begin(broker_host)
    }

    pub fn reach(&self) -> Reach {
        self.0.reach()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(mechanism: &str, jaas: &str, more: &[(&str, &str)]) -> Result<Reach, String> {
        let settings = more.iter().copied().chain([(JAAS, jaas)]).map(|(key, value)| (key.into(), value.into()));
        KafkaLogin::new(mechanism, &settings.collect()).map(|login| login.reach()).map_err(|problem| problem.message)
    }

    #[test]
    fn a_login_tells_what_it_reads_and_whom_it_asks() {
        let strimzi = r#"a.OAuthBearerLoginModule required oauth.client.id=a oauth.client.secret=b
            oauth.token.endpoint.uri="https://sso/token" oauth.ssl.truststore.location="/ca.p12";"#;
        let reach = login("OAUTHBEARER", strimzi, &[]).unwrap();
        assert_eq!([reach.files, reach.servers], [["/ca.p12"], ["https://sso/token"]]);

        let from_file = [("sasl.oauthbearer.token.endpoint.url", "file:///run/token")];
        assert_eq!(
            login("OAUTHBEARER", "a.OAuthBearerLoginModule required;", &from_file).unwrap().files,
            ["/run/token"]
        );

        let keytab = r#"a.Krb5LoginModule required useKeyTab=true keyTab="/k" principal=me serviceName=kafka;"#;
        let reach = login("GSSAPI", keytab, &[]).unwrap();
        assert!(reach.files == ["/k"] && !reach.uses_machine_identity);
        let cache = "a.Krb5LoginModule required useTicketCache=true serviceName=kafka;";
        assert!(login("GSSAPI", cache, &[]).unwrap().uses_machine_identity);
        assert!(login("AWS_MSK_IAM", "a.IAMLoginModule required;", &[]).unwrap().uses_machine_identity);
    }

    #[test]
    fn a_login_that_lacks_something_or_has_an_unknown_option_names_it() {
        let cases = [
            ("OAUTHBEARER", "a.OAuthBearerLoginModule required clientId=a clientSecret=b;", "token.endpoint.url"),
            ("OAUTHBEARER", "a.OAuthBearerLoginModule required oauth.refresh.token=s3cret;", "oauth.refresh.token"),
            ("OAUTHBEARER", "a.PlainLoginModule required password=s3cret;", "OAuthBearerLoginModule required"),
            ("GSSAPI", "a.Krb5LoginModule required useKeyTab=true keyTab=k principal=me;", "kerberos.service.name"),
            ("GSSAPI", "a.Krb5LoginModule required serviceName=kafka;", "useKeyTab=true"),
            ("AWS_MSK_IAM", "a.IAMLoginModule required awsRoleAccessKeyId=s3cret;", "awsRoleSecretAccessKey"),
        ];
        for (mechanism, jaas, expected) in cases {
            let message = login(mechanism, jaas, &[]).err().unwrap();
            assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
        }
    }
}
