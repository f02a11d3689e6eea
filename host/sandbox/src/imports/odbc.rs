//! The `odbc` import: SQL sessions on granted hosts.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::odbc::{Fault, OdbcError, Target};
use ferrule_odbc::{Reply, Request, Session, SessionQuota};
use futures_util::FutureExt;
use wasmtime::component::Resource;

use super::addresses;
use super::io::{IoError, IoErrorKind, Trappable};
use super::view::View;
use super::waiting::Interruptible;
use crate::bindings::convert_all;
use crate::bindings::host::odbc::{self as wit, Host, HostSession};
use crate::grants::Grants;

/// The worker waits this much longer than the driver, whose own timeout also cancels the statement.
const GRACE_MS: u32 = 1500;

type Answer<T> = Trappable<T, wit::OdbcError>;

pub struct Odbc {
    pub grants: Arc<Grants>,
    pub sessions: SessionQuota,
}

impl Odbc {
    async fn connect(&self, target: &Target, timeout: Duration) -> Result<Session, OdbcError> {
        let addresses = addresses::resolve(&self.grants, &target.host, target.port).await.map_err(to_odbc_error)?;
        Session::connect(&self.grants.policy.odbc_drivers, &self.sessions, target, &addresses, timeout).await
    }
}

impl View<'_, Odbc> {
    async fn request(&mut self, session: &Resource<Session>, request: Request, timeout_ms: u32) -> Answer<Reply> {
        let call = self.table.get_mut(session)?.ask(request, Duration::from_millis(timeout_ms.into()));
        Ok(call_driver(self.interruptible, "the database", timeout_ms, call).await.map_err(Into::into))
    }
}

async fn call_driver<T>(
    interruptible: &Interruptible,
    subject: &str,
    timeout_ms: u32,
    call: impl Future<Output = Result<T, OdbcError>>,
) -> Result<T, OdbcError> {
    interruptible.run(subject, timeout_ms.saturating_add(GRACE_MS), call.map(Ok)).await.map_err(to_odbc_error)?
}

fn to_odbc_error(IoError { kind, message }: IoError) -> OdbcError {
    let fault = if kind == IoErrorKind::Denied { Fault::Setup } else { Fault::Outage };
    OdbcError::new(fault, message)
}

impl Host for View<'_, Odbc> {}

impl HostSession for View<'_, Odbc> {
    async fn connect(&mut self, target: wit::Target, timeout_ms: u32) -> Answer<Resource<Session>> {
        let target = Target::from(target);
        let peer = format!("{:.260}:{}", target.host, target.port);
        let connecting = self.state.connect(&target, Duration::from_millis(timeout_ms.into()));
        let session = call_driver(self.interruptible, &peer, timeout_ms, connecting).await;
        let too_many_handles = |_| OdbcError::new(Fault::Other, "too many files and connections are open");
        Ok(session.and_then(|session| self.table.push(session).map_err(too_many_handles)).map_err(Into::into))
    }

    async fn execute(
        &mut self,
        session: Resource<Session>,
        sql: String,
        parameters: Vec<wit::Datum>,
        timeout_ms: u32,
    ) -> Answer<u64> {
        let request = Request::Execute(sql, convert_all(parameters));
        Ok(self.request(&session, request, timeout_ms).await?.map(|reply| reply.changed_rows))
    }

    async fn query(
        &mut self,
        session: Resource<Session>,
        sql: String,
        parameters: Vec<wit::Datum>,
        columns: Vec<wit::Form>,
        timeout_ms: u32,
    ) -> Answer<()> {
        let request = Request::Query(sql, convert_all(parameters), convert_all(columns));
        Ok(self.request(&session, request, timeout_ms).await?.map(drop))
    }

    async fn fetch(
        &mut self,
        session: Resource<Session>,
        max_rows: u32,
        max_bytes: u32,
        timeout_ms: u32,
    ) -> Answer<Vec<wit::Datum>> {
        let request = Request::Fetch { max_rows, max_bytes };
        Ok(self.request(&session, request, timeout_ms).await?.map(|reply| convert_all(reply.values)))
    }

    async fn begin(&mut self, session: Resource<Session>, timeout_ms: u32) -> Answer<()> {
        Ok(self.request(&session, Request::Begin, timeout_ms).await?.map(drop))
    }

    async fn end(&mut self, session: Resource<Session>, commit: bool, timeout_ms: u32) -> Answer<()> {
        Ok(self.request(&session, Request::End { commit }, timeout_ms).await?.map(drop))
    }

    async fn drop(&mut self, session: Resource<Session>) -> wasmtime::Result<()> {
        self.table.delete(session)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::{TIMEOUT_MS, grants, view};

    #[tokio::test]
    async fn a_session_needs_a_granted_host_and_then_a_named_driver() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let [host, database, user, password] = ["127.0.0.1", "shop", "me", "secret"].map(String::from);
        let dialect = wit::Dialect::Db2;
        let tls = wit::TlsMode::Disable;
        let target = wit::Target { dialect, host, port: address.port(), database, user, password, tls, roots: None };
        for (hosts, reason) in [(String::new(), "not granted"), (address.to_string(), "no odbc.driver.db2")] {
            let mut odbc = view(Odbc { grants: grants("sandbox.hosts", hosts), sessions: SessionQuota::default() });
            let error = odbc.connect(target.clone(), TIMEOUT_MS).await.unwrap().unwrap_err();
            assert!(error.fault == wit::Fault::Setup && error.message.contains(reason), "{}", error.message);
        }
    }
}
