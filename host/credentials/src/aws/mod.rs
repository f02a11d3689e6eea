//! Finds AWS credentials, and signs requests with them.

mod context;

use http::request::Parts;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, PercentEncodingMode, RequestSigner,
    StaticCredentialProvider,
};
use reqsign_core::{Context, ErrorKind, OsEnv, Signer};

pub(crate) use self::context::context;
use crate::LoginError;
use crate::shared::Shared;

/// A signer keeps its credentials until they expire.
static SIGNERS: Shared<AwsLogin, Signer<Credential>> = Shared::new();

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Role {
    pub arn: String,
    pub session_name: String,
    pub external_id: Option<String>,
    pub sts_region: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AwsLogin {
    /// Without a key, the machine's credentials are used.
    pub key: Option<AccessKey>,
    pub profile: Option<String>,
    pub role: Option<Role>,
}

pub(crate) fn login_error(error: reqsign_core::Error) -> LoginError {
    let message = format!("no AWS credentials: {error}");
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ConfigInvalid => LoginError::Refused(message),
        // A metadata service that is down looks like a machine that has no credentials.
        _ => LoginError::Outage(message),
    }
}

impl AwsLogin {
    fn base_signer(&self, context: Context, request_signer: RequestSigner) -> Signer<Credential> {
        if let Some(AccessKey { id, secret, session_token }) = &self.key {
            let mut keys = StaticCredentialProvider::new(id, secret);
            if let Some(token) = session_token {
                keys = keys.with_session_token(token);
            }
            return Signer::new(context, keys, request_signer);
        }
        // A profile could otherwise make the worker run a program.
        let mut chain = DefaultCredentialProvider::builder().no_process().no_sso();
        if let Some(profile) = &self.profile {
            // Whoever names a profile does not mean to log in as someone else.
            chain = chain.with_profile(profile).no_env().no_web_identity().no_ecs().no_imds();
        }
        Signer::new(context, chain.build(), request_signer)
    }

    fn new_signer(&self, request_signer: RequestSigner) -> Signer<Credential> {
        let context = context().with_env(OsEnv);
        let Some(Role { arn, session_name, external_id, sts_region }) = &self.role else {
            return self.base_signer(context, request_signer);
        };
        let sts_signer = self.base_signer(context.clone(), RequestSigner::new("sts", sts_region));
        let mut role = AssumeRoleCredentialProvider::new(arn.clone(), sts_signer)
            .with_role_session_name(session_name.clone())
            .with_region(sts_region.clone())
            .with_regional_sts_endpoint();
        if let Some(id) = external_id {
            role = role.with_external_id(id.clone());
        }
        Signer::new(context, role, request_signer)
    }

    pub(crate) fn signer(&self, service: &str, region: &str) -> Signer<Credential> {
        let for_service = || {
            // S3 alone signs a path as it is sent.
            let encoding = if service == "s3" { PercentEncodingMode::Single } else { PercentEncodingMode::Double };
            RequestSigner::new(service, region).with_percent_encoding_mode(encoding)
        };
        SIGNERS.get_or(self, || self.new_signer(for_service())).with_request_signer(for_service())
    }

    /// Adds the signature to the request's headers.
    pub async fn sign(&self, service: &str, region: &str, request: &mut Parts) -> Result<(), LoginError> {
        self.signer(service, region).sign(request, None).await.map_err(login_error)
    }
}
