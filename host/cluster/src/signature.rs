//! Signs requests between workers, with a key that the receiver has published in Ferrule's topic.
//!
//! A signature has four claims: the time, the caller's access, the caller's name and the body's digest. After those
//! comes an HMAC of the claims, the method and the path.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_config::{Access, Caller};
use ferrule_control::{BodyCheck, PeerRequest};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use reqwest::Method;
use sha2::{Digest, Sha256};

/// This is also how far the workers' clocks may differ.
pub const VALID_FOR: Duration = Duration::from_secs(300);

/// This worker's current key, and the one before it.
pub struct SigningKeys(Mutex<[String; 2]>);

fn new_key() -> String {
    let mut key = [0; 32];
    getrandom::fill(&mut key).expect("the system gives random bytes");
    BASE64_STANDARD.encode(key)
}

fn now_secs() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn digest(body: &[u8]) -> String {
    BASE64_STANDARD.encode(Sha256::digest(body))
}

fn hmac(key: &str, claims: &str, method: &Method, path: &str) -> Hmac<Sha256> {
    let hmac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("a key may have any length");
    hmac.chain_update(format!("{claims} {method} {path}"))
}

pub fn sign(key: &str, PeerRequest { method, path, body, caller, .. }: &PeerRequest) -> String {
    let user = caller.user.as_ref().map_or("-".into(), |user| BASE64_STANDARD.encode(user));
    let claims = format!("{} {:?} {user} {}", now_secs(), caller.access, digest(body));
    let code = BASE64_STANDARD.encode(hmac(key, &claims, method, path).finalize().into_bytes());
    format!("{claims} {code}")
}

impl SigningKeys {
    pub fn generate() -> Self {
        Self(Mutex::new([new_key(), new_key()]))
    }

    pub fn current(&self) -> String {
        self.0.lock()[0].clone()
    }

    pub fn rotate(&self) {
        let mut keys = self.0.lock();
        *keys = [new_key(), keys[0].clone()];
    }

    pub fn verify(&self, signature: &str, method: &Method, path: &str) -> Option<(Caller, BodyCheck)> {
        let (claims, code) = signature.rsplit_once(' ')?;
        let code = BASE64_STANDARD.decode(code).ok()?;
        if !self.0.lock().iter().any(|key| hmac(key, claims, method, path).verify_slice(&code).is_ok()) {
            return None;
        }
        let [time, access, user, body_digest] = claims.split(' ').collect::<Vec<_>>()[..] else { return None };
        if time.parse::<u64>().ok()?.abs_diff(now_secs()) > VALID_FOR.as_secs() {
            return None;
        }
        let access = [Access::Admin, Access::ReadOnly].into_iter().find(|known| format!("{known:?}") == access)?;
        let user = BASE64_STANDARD.decode(user).ok().and_then(|user| String::from_utf8(user).ok());
        let body_digest = body_digest.to_owned();
        Some((Caller { access, user }, Box::new(move |body| digest(body) == body_digest)))
    }
}
