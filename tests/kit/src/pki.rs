//! A certificate authority, with a server's and a client's keys.

use std::process::Command;
use std::sync::LazyLock;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::symm::Cipher;
use openssl::x509::X509;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{output_of, scratch};

/// Holds `ca.pem`, and `stranger.pem` of another authority. For `server`, whose name is `localhost`, and for
/// `client` it holds `.pem` with key and certificate, `.encrypted.pem` and `.p12`.
pub struct Pki(tempfile::TempDir);

impl Pki {
    pub const PASSWORD: &str = "store-secret";

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Pki> = LazyLock::new(Pki::new);
        &SHARED
    }

    fn new() -> Self {
        let pki = Self(scratch());
        let write = |name: String, content: &[u8]| std::fs::write(pki.path(&name), content).unwrap();
        let named = |name: &str, hosts: &[&str]| {
            let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let [authority, _] = ["ca", "stranger"].map(|name| {
            let mut params = named(name, &[]);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
            write(format!("{name}.pem"), authority.pem().as_bytes());
            authority
        });
        for (name, hosts) in [("server", &["localhost"][..]), ("client", &[])] {
            let pair = KeyPair::generate().unwrap();
            let certificate = named(name, hosts).signed_by(&pair, &authority).unwrap().pem().into_bytes();
            let key = PKey::private_key_from_der(&pair.serialize_der()).unwrap();
            let encrypted = key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), Self::PASSWORD.as_bytes());
            write(format!("{name}.pem"), &[pair.serialize_pem().as_bytes(), &certificate].concat());
            write(format!("{name}.encrypted.pem"), &[&encrypted.unwrap()[..], &certificate].concat());
            let store = Pkcs12::builder()
                .name(name)
                .pkey(&key)
                .cert(&X509::from_pem(&certificate).unwrap())
                .build2(Self::PASSWORD);
            write(format!("{name}.p12"), &store.unwrap().to_der().unwrap());
        }
        pki
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// Has Java write a store: the authority's certificate if `owner` is `ca`, and else that owner's key.
    pub fn java_store(&self, owner: &str, name: &str, options: &[&str]) -> String {
        let mut keytool = Command::new("keytool");
        keytool.current_dir(&self.0).args(["-J-XX:TieredStopAtLevel=1", "-noprompt"]);
        match owner {
            "ca" => keytool.args(["-importcert", "-file", "ca.pem"]),
            _ => keytool.args([
                "-importkeystore",
                "-srckeystore",
                &format!("{owner}.p12"),
                "-srcstorepass",
                Self::PASSWORD,
            ]),
        };
        output_of(keytool.args(["-alias", owner, "-keystore", name, "-storepass", Self::PASSWORD]).args(options));
        self.path(name)
    }
}
