//! A plugin together with the manifest that names it.

use oci_client::manifest::{OciDescriptor, OciImageManifest};
use serde_json::json;
use sha2::{Digest, Sha256};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
/// A worker loads no larger file.
const MAX_BYTES: usize = 512 << 20;

pub struct Artifact {
    pub(crate) manifest: Vec<u8>,
    pub wasm: Vec<u8>,
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn check_digest(what: &str, bytes: &[u8], expected: &str) -> Result<(), String> {
    let actual = digest_of(bytes);
    if actual == expected { Ok(()) } else { Err(format!("its {what} has the digest {actual}, and not {expected:.80}")) }
}

/// Finds the component among a manifest's layers.
pub fn layer_of(manifest: &[u8]) -> Result<OciDescriptor, String> {
    let layers = serde_json::from_slice(manifest).map(|manifest: OciImageManifest| manifest.layers).unwrap_or_default();
    match <[_; 1]>::try_from(layers) {
        Ok([layer]) if layer.media_type != LAYER_TYPE => Err(format!("it is no plugin: its layer is not {LAYER_TYPE}")),
        Ok([layer]) if !(0..=MAX_BYTES as i64).contains(&layer.size) => Err(format!("it has over {MAX_BYTES} bytes")),
        // A layer may name other servers to fetch it from, which the operator has not chosen.
        Ok([layer]) => Ok(OciDescriptor { urls: None, ..layer }),
        Err(_) => Err(format!("it is no plugin: it must have one layer of the type {LAYER_TYPE}")),
    }
}

impl Artifact {
    /// Also returns the config that the manifest names. It has no date, so one file always gets one digest.
    pub(crate) fn new(wasm: Vec<u8>, file_name: &str, imports: &[String]) -> (Self, Vec<u8>) {
        let component = json!({ "imports": imports, "exports": [] });
        let config = json!({ "architecture": "wasm", "os": "wasip2", "layerDigests": [digest_of(&wasm)], "component": component });
        let config = config.to_string().into_bytes();
        let descriptor =
            |kind: &str, bytes: &[u8]| json!({ "mediaType": kind, "digest": digest_of(bytes), "size": bytes.len() });
        let mut layer = descriptor(LAYER_TYPE, &wasm);
        layer["annotations"] = json!({ "org.opencontainers.image.title": file_name });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": oci_client::manifest::OCI_IMAGE_MEDIA_TYPE,
            "config": descriptor(CONFIG_TYPE, &config),
            "layers": [layer],
        });
        (Self { manifest: manifest.to_string().into(), wasm }, config)
    }

    /// Fails unless the manifest has this digest, and names this component.
    pub(crate) fn verified(manifest: Vec<u8>, wasm: Vec<u8>, digest: &str) -> Result<Self, String> {
        check_digest("manifest", &manifest, digest)?;
        check_digest("component", &wasm, &layer_of(&manifest)?.digest)?;
        Ok(Self { manifest, wasm })
    }

    pub fn digest(&self) -> String {
        digest_of(&self.manifest)
    }
}
