//! A registry that sends other bytes than a digest names gets nothing installed.

use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::support::web_server::{Reply, WebServer};
use crate::support::*;

fn digest(text: &str) -> String {
    format!("sha256:{}", String::from_iter(Sha256::digest(text).iter().map(|byte| format!("{byte:02x}"))))
}

fn manifest(layer_type: &str, layer: &str) -> String {
    let descriptor = |kind: &str, text: &str| json!({ "mediaType": kind, "digest": digest(text), "size": text.len() });
    json!({ "schemaVersion": 2, "config": descriptor("application/vnd.wasm.config.v0+json", "{}"), "layers": [descriptor(layer_type, layer)] }).to_string()
}

#[test]
fn a_digest_that_does_not_match_is_refused() {
    let served = Arc::new(Mutex::new((String::new(), "")));
    let answers = served.clone();
    let registry = WebServer::start(move |request| {
        let (manifest, layer) = answers.lock().unwrap().clone();
        Reply {
            body: if request.target.contains("/manifests/") { manifest } else { layer.into() },
            ..Reply::status(200)
        }
    });
    let name = registry.url.replace("http://", "") + "/plugin";
    let right = manifest("application/wasm", "right");
    let image = manifest("application/vnd.oci.image.layer.v1.tar", "right");
    let cases = [
        (format!("@{}", digest(&right)), manifest("application/wasm", "wrong"), "wrong", "digest"),
        (format!("@{}", digest(&right)), right.clone(), "wrong", "digest"),
        (format!("@{}", digest(&right)), right.clone(), "much longer", "larger than its manifest says"),
        (format!("@{}", digest(&image)), image, "right", "it is no plugin"),
        (":1.0".into(), right, "right", "has no digest"),
    ];
    let mut worker = ferrule(&[("cache.dir", "cache")]);
    worker.wrapper = ["env", "DOCKER_CONFIG=.", "no_proxy=127.0.0.1"].map(Into::into).into();
    for (version, manifest, layer, words) in cases {
        *served.lock().unwrap() = (manifest, layer);
        std::fs::write(worker.path("worker.log"), "").unwrap();
        worker.set("plugin.artifacts", &format!("{name}{version}"));
        worker.expect_refusal(1, words);
        assert!(!worker.path("cache/artifacts").exists());
    }
}
