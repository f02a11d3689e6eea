//! Whether a connection is encrypted, and whom it trusts.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_sdk::files::{File, Mode};
use ferrule_sdk::odbc::TlsMode;
use ferrule_sdk::tcp::{TlsOptions, Verification, read_key_store};

use crate::error::{SqlError, SqlResult};

const MAX_FILE_BYTES: u32 = 16 << 20;

/// Where certificates, and perhaps a private key, are read from.
#[derive(Clone)]
pub enum TlsFiles {
    PemFiles(Vec<String>),
    /// A key store in the JKS or PKCS#12 format.
    JavaStore {
        path: String,
        password: Option<String>,
    },
}

#[derive(Clone)]
pub struct Tls {
    pub(crate) is_wanted: bool,
    pub(crate) is_required: bool,
    pub(crate) verification: Verification,
    roots: Option<TlsFiles>,
    identity: Option<TlsFiles>,
}

/// PostgreSQL's Java driver wants its key as PKCS#8 in DER, so that is what its users have.
fn as_pem(file: &[u8]) -> String {
    match file {
        [0x30, 0x81..=0xff, ..] => {
            format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", BASE64_STANDARD.encode(file))
        }
        text => String::from_utf8_lossy(text).into_owned() + "\n",
    }
}

#[derive(PartialEq)]
enum Purpose {
    /// The certificates that we trust.
    Roots,
    /// Our own certificate and private key.
    Identity,
}

impl TlsFiles {
    /// `pem` names the parameters for PEM files, and `store` starts the names of those for a key store, which wins.
    fn from_parameters(pem: [&str; 2], store: &str, take: &mut dyn FnMut(&str) -> Option<String>) -> Option<Self> {
        let paths: Vec<_> = pem.into_iter().filter_map(&mut *take).collect();
        let url = take(&format!("{store}url"));
        let password = take(&format!("{store}password"));
        // The file itself shows its type.
        take(&format!("{store}type"));
        match url {
            Some(url) => Some(Self::JavaStore { path: url.trim_start_matches("file:").replace("///", "/"), password }),
            None => (!paths.is_empty()).then_some(Self::PemFiles(paths)),
        }
    }

    fn pem(&self, purpose: Purpose) -> SqlResult<String> {
        let is_identity = purpose == Purpose::Identity;
        let read = |path: &String| File::open(path, Mode::Read)?.read(0, MAX_FILE_BYTES);
        match self {
            Self::PemFiles(paths) => paths.iter().map(|path| Ok(as_pem(&read(path)?))).collect(),
            Self::JavaStore { path, password } => read_key_store(&read(path)?, password.as_deref(), is_identity)
                .map_err(|error| SqlError::fatal(format!("{path}: {}", error.message))),
        }
    }
}

impl Tls {
    /// Takes `mode` in any driver's spelling, and returns `None` if it is in none.
    pub fn new(mode: &str, roots: Option<TlsFiles>, identity: Option<TlsFiles>) -> Option<Self> {
        let (is_wanted, is_required, verification) = match mode.to_ascii_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => (false, false, Verification::Nothing),
            "allow" | "prefer" | "preferred" => (true, false, Verification::Nothing),
            "require" | "required" | "trust" => (true, true, Verification::Nothing),
            "verify-ca" => (true, true, Verification::Chain),
            "verify-full" | "verify-identity" => (true, true, Verification::Full),
            _ => return None,
        };
        Some(Self { is_wanted, is_required, verification, roots, identity })
    }

    /// Reads the TLS parameters of a URL, which `take` removes from it. The defaults are those of each Java driver.
    pub(crate) fn from_parameters(scheme: &str, take: &mut dyn FnMut(&str) -> Option<String>) -> Option<Self> {
        let implied_mode = mode_from_flags(scheme, take)?;
        let roots = TlsFiles::from_parameters(["sslrootcert", "serversslcert"], "trustcertificatekeystore", take);
        let identity = TlsFiles::from_parameters(["sslcert", "sslkey"], "clientcertificatekeystore", take);
        let mode = take("sslmode").unwrap_or(implied_mode.into());
        // PostgreSQL's own clients verify the chain in this mode if they are given roots.
        let verifies_chain = scheme == "jdbc:postgresql" && mode == "require" && roots.is_some();
        Self::new(if verifies_chain { "verify-ca" } else { &mode }, roots, identity)
    }

    /// Returns the mode, and the certificates to trust.
    pub fn for_odbc(&self) -> SqlResult<(TlsMode, Option<String>)> {
        let mode = match self.verification {
            _ if !self.is_wanted => TlsMode::Disable,
            _ if !self.is_required => TlsMode::Prefer,
            Verification::Nothing => TlsMode::Require,
            Verification::Chain => TlsMode::VerifyCa,
            Verification::Full => TlsMode::VerifyFull,
        };
        Ok((mode, self.options()?.roots))
    }

    pub(crate) fn options(&self) -> SqlResult<TlsOptions> {
        Ok(TlsOptions {
            verification: self.verification,
            roots: self.roots.as_ref().map(|files| files.pem(Purpose::Roots)).transpose()?,
            identity: self.identity.as_ref().map(|files| files.pem(Purpose::Identity)).transpose()?,
        })
    }
}

/// The mode that a URL's boolean parameters ask for. It is `None` if one is no boolean, which must not turn TLS off.
fn mode_from_flags(scheme: &str, take: &mut dyn FnMut(&str) -> Option<String>) -> Option<&'static str> {
    let mut flag = |name| match take(name).map(|value| value.to_ascii_lowercase()).as_deref() {
        None => Some(None),
        Some("" | "true" | "yes" | "1") => Some(Some(true)),
        Some("false" | "no" | "0") => Some(Some(false)),
        Some(_) => None,
    };
    let ssl = flag("ssl")?;
    let use_ssl = flag("usessl")?;
    let require_ssl = flag("requiressl")?;
    let verifies = flag("verifyservercertificate")?;
    let trusts = flag("trustservercertificate")?;
    let is_mariadb = scheme == "jdbc:mariadb";
    Some(match use_ssl {
        _ if ssl == Some(true) => "verify-full",
        Some(true) if trusts == Some(true) => "require",
        Some(true) if is_mariadb => "verify-full",
        Some(false) => "disable",
        _ if verifies == Some(true) => "verify-ca",
        _ if require_ssl == Some(true) => "require",
        _ if is_mariadb => "disable",
        _ => "prefer",
    })
}
