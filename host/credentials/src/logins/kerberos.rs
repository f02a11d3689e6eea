//! SASL's GSSAPI (RFC 4752), with the options of Java's `Krb5LoginModule`.

use ferrule_model::config::{Problem, Settings};

use super::gssapi::{Credential, SecurityContext};
use super::{Exchange, JAAS, LoginError, Mechanism, Reach, jaas_for, refuse_unknown_options};
use crate::settings::{non_empty, problem};

const USAGE: &str = r#" useKeyTab=true keyTab="FILE" principal="NAME""#;
const SERVICE: &str = "sasl.kerberos.service.name";
const OPTIONS: [&str; 13] = [
    "client",
    "debug",
    "doNotPrompt",
    "isInitiator",
    "keyTab",
    "principal",
    "refreshKrb5Config",
    "renewTGT",
    "renewTicket",
    "serviceName",
    "storeKey",
    "ticketCache",
    "useTicketCache",
];
/// The client's choice of a security layer, which is none, and of the size of its messages.
const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];

pub struct Kerberos {
    service: String,
    principal: Option<String>,
    tickets: Tickets,
}

enum Tickets {
    /// The library gets tickets with the keytab, and new ones before they expire.
    Keytab(String),
    /// Something else keeps a cache fresh. With no file, it is the machine's default cache.
    Cache(Option<String>),
}

impl Kerberos {
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        let jaas = jaas_for(settings, "Krb5LoginModule", USAGE)?;
        refuse_unknown_options(&jaas, |option| option == "useKeyTab" || OPTIONS.contains(&option))?;
        let service = non_empty(settings, SERVICE).or(jaas.get("serviceName"));
        let service = service.ok_or_else(|| problem(SERVICE, "set it to the brokers' Kerberos name, such as kafka"))?;
        let principal = jaas.get("principal").map(String::from);
        let path = |option| jaas.get(option).map(|path| path.trim_start_matches("file:").to_owned());
        let tickets = match path("keyTab") {
            Some(keytab) if jaas.is_true("useKeyTab") && principal.is_some() => Tickets::Keytab(keytab),
            _ if jaas.is_true("useTicketCache") => Tickets::Cache(path("ticketCache")),
            _ => return Err(problem(JAAS, format!("add the options{USAGE}, or useTicketCache=true"))),
        };
        Ok(Self { service: service.into(), principal, tickets })
    }

    fn credential(&self) -> Result<Credential, LoginError> {
        let principal = self.principal.as_deref();
        let store = match &self.tickets {
            Tickets::Keytab(keytab) => {
                // The library only says that it found no credentials.
                std::fs::File::open(keytab).map_err(|error| LoginError::Refused(format!("{keytab}: {error}")))?;
                // All clients with this login share their tickets, which never touch the disk.
                let cache = format!("MEMORY:{}:{keytab}", principal.unwrap_or_default());
                vec![(c"client_keytab", format!("FILE:{keytab}")), (c"ccache", cache)]
            }
            Tickets::Cache(file) => Vec::from_iter(file.iter().map(|file| (c"ccache", format!("FILE:{file}")))),
        };
        Credential::acquire(principal, &store)
    }
}

impl Mechanism for Kerberos {
    fn begin(&self, broker_host: &str) -> Result<Box<dyn Exchange>, LoginError> {
        let context = SecurityContext::new(self.credential()?, &format!("{}@{broker_host}", self.service))?;
        Ok(Box::new(KerberosExchange { context, has_chosen_layer: false }))
    }

    fn reach(&self) -> Reach {
        match &self.tickets {
            Tickets::Keytab(file) | Tickets::Cache(Some(file)) => {
                Reach { files: vec![file.clone()], ..Reach::default() }
            }
            Tickets::Cache(None) => Reach { uses_machine_identity: true, ..Reach::default() },
        }
    }
}

struct KerberosExchange {
    context: SecurityContext,
    has_chosen_layer: bool,
}

impl Exchange for KerberosExchange {
    fn respond(&mut self, challenge: &[u8]) -> Result<Option<Vec<u8>>, LoginError> {
        if !self.context.is_established() {
            return self.context.step(challenge).map(Some);
        }
        if self.has_chosen_layer {
            return Ok(None);
        }
        let offered_layers = self.context.unwrap(challenge)?;
        if offered_layers.first().is_none_or(|layers| layers & NO_SECURITY_LAYER[0] == 0) {
            return Err(LoginError::Refused("the broker demands that Kerberos protect each message".into()));
        }
        self.has_chosen_layer = true;
        self.context.wrap(&NO_SECURITY_LAYER).map(Some)
    }
}
