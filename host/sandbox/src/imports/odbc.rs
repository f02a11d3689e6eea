use std::time::Duration;

use ferrule_model::odbc::{Fault, OdbcError};
use ferrule_odbc::{Request, Session};
use wasmtime::component::Resource;

use super::{IoError, IoErrorKind, Waiting, tcp};
use crate::bindings::host::odbc::{self as wit, Host, HostSession};
use crate::instance::State;

type Answer<T> = wasmtime::Result<Result<T, wit::OdbcError>>;

/// So that the driver's own time-out, which also stops the statement, comes first.
const GRACE_MS: u32 = 1500;

fn from_io(IoError { kind, message }: IoError) -> OdbcError {
    OdbcError::new(if kind == IoErrorKind::Denied { Fault::Setup } else { Fault::Outage }, message)
}

fn each_into<A: Into<B>, B>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

impl State {
    async fn ask(
        &mut self,
        session: &Resource<Session>,
        request: Request,
        timeout_ms: u32,
    ) -> Answer<ferrule_odbc::Reply> {
        let patience = self.patience(timeout_ms.saturating_add(GRACE_MS), Waiting::Busy);
        let asked = self.table.get_mut(session)?.ask(request, Duration::from_millis(timeout_ms.into()));
        let reply = patience.run("the database", async { Ok(asked.await) }).await;
        Ok(reply.map_err(from_io).flatten().map_err(Into::into))
    }
}

impl Host for State {}

impl HostSession for State {
    async fn connect(&mut self, target: wit::Target, timeout_ms: u32) -> Answer<Resource<Session>> {
        let (grants, allowance) = (self.environment.grants.clone(), self.shares.odbc_sessions.clone());
        let peer = format!("{:.260}:{}", target.host, target.port);
        let connect = async {
            let addresses = tcp::resolve(&grants, &target.host, target.port).await?;
            let (drivers, timeout) = (&grants.policy.odbc_drivers, Duration::from_millis(timeout_ms.into()));
            Ok(Session::connect(drivers, &allowance, &target.into(), &addresses, timeout).await)
        };
        let session = self.patience(timeout_ms.saturating_add(GRACE_MS), Waiting::Busy).run(&peer, connect).await;
        let kept = |session| {
            self.table
                .push(session)
                .map_err(|_| OdbcError::new(Fault::Other, "too many files and connections are open"))
        };
        Ok(session.map_err(from_io).flatten().and_then(kept).map_err(Into::into))
    }

    async fn execute(
        &mut self,
        session: Resource<Session>,
        sql: String,
        parameters: Vec<wit::Datum>,
        timeout_ms: u32,
    ) -> Answer<u64> {
        Ok(self
            .ask(&session, Request::Execute(sql, each_into(parameters)), timeout_ms)
            .await?
            .map(|reply| reply.changed_rows))
    }

    async fn query(
        &mut self,
        session: Resource<Session>,
        sql: String,
        parameters: Vec<wit::Datum>,
        columns: Vec<wit::Form>,
        timeout_ms: u32,
    ) -> Answer<()> {
        Ok(self
            .ask(&session, Request::Query(sql, each_into(parameters), each_into(columns)), timeout_ms)
            .await?
            .map(drop))
    }

    async fn fetch(
        &mut self,
        session: Resource<Session>,
        max_rows: u32,
        max_bytes: u32,
        timeout_ms: u32,
    ) -> Answer<Vec<wit::Datum>> {
        Ok(self
            .ask(&session, Request::Fetch { max_rows, max_bytes }, timeout_ms)
            .await?
            .map(|reply| each_into(reply.values)))
    }

    async fn begin(&mut self, session: Resource<Session>, timeout_ms: u32) -> Answer<()> {
        Ok(self.ask(&session, Request::Begin, timeout_ms).await?.map(drop))
    }

    async fn end(&mut self, session: Resource<Session>, commit: bool, timeout_ms: u32) -> Answer<()> {
        Ok(self.ask(&session, Request::End { commit }, timeout_ms).await?.map(drop))
    }

    async fn drop(&mut self, session: Resource<Session>) -> wasmtime::Result<()> {
        self.table.delete(session)?;
        Ok(())
    }
}
