//! The data of one wasmtime store: the state of each import, and the wiring that shows each import only its own.

use std::sync::Arc;

use ferrule_model::Error;
use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::bindings::host;
use crate::environment::Environment;
use crate::imports::console::Console;
use crate::imports::file_watcher::FileWatcher;
use crate::imports::files::Files;
use crate::imports::guest_log::GuestLog;
use crate::imports::http::Http;
use crate::imports::odbc::Odbc;
use crate::imports::positions::Positions;
use crate::imports::readers::Readers;
use crate::imports::runtime::Reports;
use crate::imports::schema_registry::RegistryAccess;
use crate::imports::subscription::Subscription;
use crate::imports::tcp::Tcp;
use crate::imports::view::{HasView, View};
use crate::imports::waiting::Interruptible;
use crate::imports::wasi;
use crate::limits::{Account, MemoryLimiter};

const MAX_HANDLES: usize = 1024;

pub struct HostState {
    pub memory: MemoryLimiter,
    pub interruptible: Interruptible,
    /// All imports share one table, so that one limit covers files, connections and sessions.
    table: ResourceTable,

    console: Console,
    files: Files,
    http: Http,
    odbc: Odbc,
    positions: Positions,
    pub readers: Readers,
    reports: Reports,
    pub schema_registry: RegistryAccess,
    pub subscription: Subscription,
    tcp: Tcp,
    wasi: WasiCtx,
}

impl HostState {
    pub fn new(
        environment: &Environment,
        account: &Account,
        log: &Arc<GuestLog>,
        file_watcher: &Arc<FileWatcher>,
    ) -> Result<Self, Error> {
        let grants = &environment.grants;
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        Ok(Self {
            memory: MemoryLimiter::new(environment, account),
            interruptible: Interruptible::Never,
            table,
            console: Console { is_granted: grants.console },
            files: Files::new(grants.clone(), file_watcher.clone()),
            http: Http::new(grants.clone()),
            odbc: Odbc { grants: grants.clone(), sessions: account.odbc_sessions.clone() },
            positions: Positions { reader: environment.positions.clone() },
            readers: Readers::default(),
            reports: Reports { log: log.clone(), usage: environment.usage.clone() },
            schema_registry: RegistryAccess::default(),
            subscription: Subscription::default(),
            tcp: Tcp { grants: grants.clone() },
            wasi: wasi::context(grants, log)?,
        })
    }

    pub fn add_to_linker(linker: &mut Linker<Self>) -> wasmtime::Result<()> {
        macro_rules! link {
            ($interface:ident => $field:ident: $state:ty) => {
                host::$interface::add_to_linker::<Self, HasView<$state>>(linker, |host| View {
                    state: &mut host.$field,
                    table: &mut host.table,
                    interruptible: &host.interruptible,
                })?
            };
        }
        link!(console => console: Console);
        link!(files => files: Files);
        link!(gauges => reports: Reports);
        link!(http => http: Http);
        link!(odbc => odbc: Odbc);
        link!(positions => positions: Positions);
        link!(readers => readers: Readers);
        link!(runtime => reports: Reports);
        link!(schema_registry => schema_registry: RegistryAccess);
        link!(subscription => subscription: Subscription);
        link!(tcp => tcp: Tcp);
        wasmtime_wasi::p2::add_to_linker_async(linker)
    }
}

impl WasiView for HostState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
