//! A real OAuth token server and a real Kerberos KDC. Both give out credentials that expire within seconds.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::{Process, QUICK_JVM, Rest, free_port, output_of, scratch, tool, wait_until};

pub struct TokenServer {
    pub port: u16,
    _process: Process,
    _dir: tempfile::TempDir,
}

impl TokenServer {
    pub const LIFE_SECONDS: u64 = 5;
    pub const AUDIENCE: &str = "kafka";

    /// It takes any client's id and secret.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<TokenServer> = LazyLock::new(TokenServer::start);
        &SHARED
    }

    fn start() -> Self {
        let dir = scratch();
        let port = free_port();
        let claims = json!({ "sub": "connect", "aud": [Self::AUDIENCE] });
        let mapping = json!({ "requestParam": "grant_type", "match": "client_credentials", "claims": claims });
        let issuer = json!({ "issuerId": "sso", "tokenExpiry": Self::LIFE_SECONDS, "requestMappings": [mapping] });
        let mut java = Command::new("java");
        java.args(QUICK_JVM).arg("-cp").arg(tool("oauth").join("*"));
        java.arg("no.nav.security.mock.oauth2.StandaloneMockOAuth2ServerKt").current_dir(&dir);
        java.env("SERVER_HOSTNAME", "127.0.0.1").env("SERVER_PORT", port.to_string());
        java.env("JSON_CONFIG", json!({ "httpServer": "NettyWrapper", "tokenCallbacks": [issuer] }).to_string());
        let mut process = Process::spawn(java, &dir.path().join("log"));
        wait_until("the token server", || {
            process.assert_alive();
            Rest::new(port).try_send("GET", "/sso/jwks", &[], b"").is_ok_and(|answer| answer.status == 200)
        });
        Self { port, _process: process, _dir: dir }
    }

    /// `endpoint` is `token` or `jwks`.
    pub fn url(&self, endpoint: &str) -> String {
        format!("http://127.0.0.1:{}/sso/{endpoint}", self.port)
    }
}

/// Its folder has `krb5.conf`, and a keytab for each of `connect` and `kafka`.
pub struct Kdc {
    port: u16,
    process: Option<Process>,
    dir: tempfile::TempDir,
}

impl Kdc {
    pub const CLIENT: &str = "connect@FERRULE.TEST";
    pub const BROKER: &str = "kafka/localhost@FERRULE.TEST";

    pub fn start() -> Self {
        let mut kdc = Self { port: free_port(), process: None, dir: scratch() };
        let (port, dir) = (kdc.port, kdc.dir.path().display());
        let config = format!(
            "[libdefaults]\ndefault_realm = FERRULE.TEST\nudp_preference_limit = 1\nrdns = false\n\
             dns_lookup_kdc = false\ndns_lookup_realm = false\ndns_canonicalize_hostname = false\nqualify_shortname = \"\"\n\
             [kdcdefaults]\nkdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n\
             [logging]\nkdc = FILE:{dir}/kdc.log\n\
             [realms]\nFERRULE.TEST = {{\nkdc = 127.0.0.1:{port}\ndatabase_name = {dir}/database\nkey_stash_file = {dir}/stash\n}}\n"
        );
        std::fs::write(kdc.path("krb5.conf"), config).unwrap();
        output_of(kdc.command("kdb5_util").args(["create", "-s", "-P", "master-secret"]));
        for (principal, life, keytab) in [(Self::CLIENT, "8s", "connect.keytab"), (Self::BROKER, "1h", "kafka.keytab")]
        {
            output_of(kdc.command("kadmin.local").args(["addprinc", "-randkey", "-maxlife", life, principal]));
            output_of(kdc.command("kadmin.local").args(["ktadd", "-k", keytab, principal]));
        }
        kdc.start_again();
        kdc
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(tool("kerberos/sbin").join(program));
        command.env("KRB5_CONFIG", self.path("krb5.conf")).env("KRB5_KDC_PROFILE", self.path("krb5.conf"));
        command.current_dir(&self.dir);
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn start_again(&mut self) {
        let mut command = self.command("krb5kdc");
        command.arg("-n");
        let process = self.process.insert(Process::spawn(command, &self.dir.path().join("output")));
        wait_until("the KDC", || {
            process.assert_alive();
            std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    /// Counts how often the client has got a ticket with its keytab.
    pub fn logins(&self) -> usize {
        let log = std::fs::read_to_string(self.path("kdc.log")).unwrap();
        log.lines().filter(|line| ["AS_REQ", "ISSUE", Self::CLIENT].iter().all(|word| line.contains(word))).count()
    }
}
