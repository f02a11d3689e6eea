//! One repository of an OCI registry, with the login that `docker login` has stored for it.

use std::error::Error;
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::StreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use crate::artifact::{Artifact, check_digest, digest_of, layer_of};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Registry {
    reference: Reference,
    client: Client,
    login: RegistryAuth,
}

pub fn parse_reference(text: &str) -> Result<Reference, String> {
    let usage = |_| format!("write '{text:.200}' as REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST, in lower case");
    text.trim_start_matches("oci://").parse().map_err(usage)
}

fn stored_login(reference: &Reference) -> Result<RegistryAuth, String> {
    use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, NoCredentialConfigured};
    let host = reference.resolve_registry();
    let server = if host == "index.docker.io" { "https://index.docker.io/v1/" } else { host };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
        // Registries that give out such tokens take them as the password of this user.
        Ok(DockerCredential::IdentityToken(token)) => Ok(RegistryAuth::Basic("<token>".into(), token)),
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured) => Ok(RegistryAuth::Anonymous),
        // A helper also fails if it merely has no login for this registry.
        Err(CredentialRetrievalError::HelperFailure { .. }) => Ok(RegistryAuth::Anonymous),
        Err(_) => Err(format!("Docker's login for {host} cannot be read. Run 'docker login {host}' again")),
    }
}

fn explain(error: OciDistributionError) -> String {
    let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last().unwrap_or(&error);
    match error {
        OciDistributionError::ServerError { code: 401 | 403, .. }
        | OciDistributionError::UnauthorizedError { .. }
        | OciDistributionError::AuthenticationFailure(_) => {
            "the registry refuses the login. Run 'docker login', or set DOCKER_CONFIG to a folder with a config.json"
                .into()
        }
        _ => format!("{:.500}", cause.to_string()),
    }
}

impl Registry {
    pub fn new(reference: &str) -> Result<Self, String> {
        let reference = parse_reference(reference)?;
        let host = reference.registry();
        // As with Docker, only a registry on this machine is spoken to without TLS.
        let is_local = matches!(host.split(':').next(), Some("localhost" | "127.0.0.1"));
        let protocol = ClientProtocol::HttpsExcept(Vec::from_iter(is_local.then(|| host.into())));
        ferrule_credentials::tls::install_default_provider();
        let config = ClientConfig {
            protocol,
            connect_timeout: Some(TIMEOUT),
            read_timeout: Some(TIMEOUT),
            ..Default::default()
        };
        Ok(Self { client: config.try_into().map_err(explain)?, login: stored_login(&reference)?, reference })
    }

    /// Gives the reference that names exactly this artifact.
    pub fn pinned(&self, artifact: &Artifact) -> String {
        format!("{}/{}@{}", self.reference.registry(), self.reference.repository(), artifact.digest())
    }

    /// Gives a file name for the plugin, from the last part of its repository.
    pub fn file_name(&self) -> String {
        format!("{}.wasm", self.reference.repository().rsplit('/').next().unwrap_or_default())
    }

    pub async fn pull(&self) -> Result<Artifact, String> {
        self.try_pull().await.map_err(|reason| format!("{} is not fetched: {reason}", self.reference))
    }

    async fn try_pull(&self) -> Result<Artifact, String> {
        let pulled = self.client.pull_manifest_raw(&self.reference, &self.login, &[OCI_IMAGE_MEDIA_TYPE]).await;
        let manifest = pulled.map_err(explain)?.0.to_vec();
        let digest = self.reference.digest().map_or_else(|| digest_of(&manifest), Into::into);
        check_digest("manifest", &manifest, &digest)?;
        let layer = layer_of(&manifest)?;
        let mut chunks = self.client.pull_blob_stream(&self.reference, &layer).await.map_err(explain)?;
        let mut wasm = Vec::new();
        while let Some(chunk) = chunks.next().await {
            wasm.extend_from_slice(&chunk.map_err(|error| error.to_string())?);
            if wasm.len() as i64 > layer.size {
                return Err("its component is larger than its manifest says".into());
            }
        }
        Artifact::verified(manifest, wasm, &digest)
    }

    /// `imports` are the interfaces that the component imports.
    pub async fn push(&self, wasm: Vec<u8>, imports: &[String]) -> Result<Artifact, String> {
        let (artifact, config) = Artifact::new(wasm, &self.file_name(), imports);
        let failed = |error| format!("{} is not pushed: {}", self.reference, explain(error));
        self.client.auth(&self.reference, &self.login, RegistryOperation::Push).await.map_err(failed)?;
        for blob in [artifact.wasm.clone(), config] {
            let digest = digest_of(&blob);
            self.client.push_blob(&self.reference, blob, &digest).await.map_err(failed)?;
        }
        let media_type = OCI_IMAGE_MEDIA_TYPE.parse().expect("it is a header's value");
        self.client.push_manifest_raw(&self.reference, artifact.manifest.clone(), media_type).await.map_err(failed)?;
        Ok(artifact)
    }
}
