//! Logs in with SCRAM, as RFC 5802 has it. MongoDB hashes the password first for SHA-1.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_bson::{Bson, Document, Item, Raw};
use ferrule_lib_events::random_uuid;
use ferrule_sdk::prelude::*;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::{Digest, Md5};

use super::connection::{Connection, Reply};
use super::error::{MongoError, MongoResult};

const SHA_256: &str = "SCRAM-SHA-256";
const SHA_1: &str = "SCRAM-SHA-1";
/// Fewer would make the proof easy to crack, and more would use up the time of a call.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;

/// `hello` must have been asked for the user's `saslSupportedMechs`.
pub fn log_in(connection: &mut Connection, source: &str, user: &str, hello: Raw<'_>) -> MongoResult<()> {
    let endpoint = connection.endpoint.clone();
    let has_only_sha_1 = hello.nested("saslSupportedMechs").values().filter_map(Item::text).eq([SHA_1]);
    let exchange = Exchange { connection, source, user };
    if endpoint.mechanism.as_deref().map_or(has_only_sha_1, |mechanism| mechanism == SHA_1) {
        let password = hex::encode(Md5::digest(format!("{user}:mongo:{}", endpoint.password)));
        return exchange.run::<sha1::Sha1>(SHA_1, &password);
    }
    let password = stringprep::saslprep(&endpoint.password);
    let password = password.map_err(|_| Error::bad_config("the password has a character that SCRAM forbids"))?;
    exchange.run::<sha2::Sha256>(SHA_256, &password)
}

struct Exchange<'a> {
    connection: &'a mut Connection,
    source: &'a str,
    user: &'a str,
}

fn hmac<D: EagerHash>(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<D>::new_from_slice(key).expect("a key may have any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn payload(reply: &Reply) -> String {
    match reply.body().get("payload") {
        Some(Item::Binary { bytes, .. }) => String::from_utf8_lossy(bytes).into(),
        _ => String::new(),
    }
}

fn attribute<'a>(message: &'a str, prefix: &str) -> Option<&'a str> {
    message.split(',').find_map(|attribute| attribute.strip_prefix(prefix))
}

impl Exchange<'_> {
    fn run<D: EagerHash>(mut self, mechanism: &str, password: &str) -> MongoResult<()> {
        let own_nonce = random_uuid();
        let first = format!("n={},r={own_nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
        let start = Document::of("saslStart", 1).with("mechanism", mechanism);
        let reply = self
            .connection
            .run(self.source, start.with("payload", Bson::binary(0, format!("n,,{first}").as_bytes())))?;

        let challenge = payload(&reply);
        let nonce = attribute(&challenge, "r=").filter(|nonce| nonce.starts_with(&own_nonce));
        let salt = attribute(&challenge, "s=").and_then(|salt| BASE64_STANDARD.decode(salt).ok());
        let iterations =
            attribute(&challenge, "i=").and_then(|count| count.parse().ok()).filter(|count| ITERATIONS.contains(count));
        let (Some(nonce), Some(salt), Some(iterations)) = (nonce, salt, iterations) else {
            return Err(MongoError::protocol("the login's challenge is not valid"));
        };
        let mut salted = vec![0; <D as Digest>::output_size()];
        pbkdf2::pbkdf2_hmac::<D>(password.as_bytes(), &salt, iterations, &mut salted);
        let client_key = hmac::<D>(&salted, "Client Key");
        let last = format!("c=biws,r={nonce}");
        let transcript = format!("{first},{challenge},{last}");
        let signature = hmac::<D>(&D::digest(&client_key), &transcript);
        let proof = Vec::from_iter(client_key.iter().zip(signature).map(|(key, signature)| key ^ signature));
        let reply = self.answer(&reply, &format!("{last},p={}", BASE64_STANDARD.encode(proof)))?;

        let expected = BASE64_STANDARD.encode(hmac::<D>(&hmac::<D>(&salted, "Server Key"), &transcript));
        if attribute(&payload(&reply), "v=") != Some(&expected) {
            return Err(Error::fatal("the server cannot prove that it knows the password. Check its address").into());
        }
        if !reply.body().is_true("done") {
            self.answer(&reply, "")?;
        }
        Ok(())
    }

    fn answer(&mut self, reply: &Reply, message: &str) -> MongoResult<Reply> {
        let conversation = reply.body().integer("conversationId").unwrap_or_default() as i32;
        let command = Document::of("saslContinue", 1).with("conversationId", conversation);
        self.connection.run(self.source, command.with("payload", Bson::binary(0, message.as_bytes())))
    }
}
