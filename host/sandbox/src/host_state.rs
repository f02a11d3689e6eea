//! The data of one wasmtime store: the state of each import, and the wiring that shows each import only its own.

use std::sync::Arc;

use ferrule_model::Error;
use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::bindings::host;
use crate::environment::Environment;
use crate::imports::aws::Aws;
use crate::imports::console::Console;
use crate::imports::deliveries::Deliveries;
use crate::imports::dns::Dns;
use crate::imports::file_watcher::FileWatcher;
use crate::imports::files::Files;
use crate::imports::guest_log::GuestLog;
use crate::imports::http::Http;
use crate::imports::kafka::Clusters;
use crate::imports::odbc::Odbc;
use crate::imports::positions::Positions;
use crate::imports::readers::Readers;
use crate::imports::requests::Requests;
use crate::imports::runtime::Reports;
use crate::imports::schema_registry::RegistryAccess;
use crate::imports::scratch::Scratch;
use crate::imports::sink_control::SinkControl;
use crate::imports::subscription::Subscription;
use crate::imports::tcp::Tcp;
use crate::imports::view::{HasView, View};
use crate::imports::waiting::Interruptible;
use crate::imports::wasi;
use crate::imports::zstd::Zstd;
use crate::limits::{Account, MemoryLimiter};

const MAX_HANDLES: usize = 1024;

pub struct HostState {
    pub memory: MemoryLimiter,
    pub interruptible: Interruptible,
    /// All imports share one table, so that one limit covers files, connections and sessions.
    table: ResourceTable,

    aws: Aws,
    clusters: Clusters,
    console: Console,
    pub deliveries: Deliveries,
    dns: Dns,
    files: Files,
    http: Http,
    odbc: Odbc,
    positions: Positions,
    pub readers: Readers,
    reports: Reports,
    requests: Requests,
    pub schema_registry: RegistryAccess,
    scratch: Scratch,
    pub sink_control: SinkControl,
    pub subscription: Subscription,
    tcp: Tcp,
    wasi: WasiCtx,
    zstd: Zstd,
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
            aws: Aws { grants: grants.clone() },
            clusters: Clusters::new(grants.clone()),
            console: Console { is_granted: grants.console },
            deliveries: Deliveries::default(),
            dns: Dns { grants: grants.clone() },
            files: Files::new(grants.clone(), file_watcher.clone()),
            http: Http::new(grants.clone()),
            odbc: Odbc { grants: grants.clone(), sessions: account.odbc_sessions.clone() },
            positions: Positions { reader: environment.positions.clone() },
            readers: Readers::default(),
            reports: Reports { log: log.clone(), usage: environment.usage.clone() },
            requests: Requests::new(grants.clone()),
            schema_registry: RegistryAccess::default(),
            scratch: Scratch::new(grants.policy.scratch.clone()),
            sink_control: SinkControl::default(),
            subscription: Subscription::default(),
            tcp: Tcp { grants: grants.clone() },
            wasi: wasi::context(grants, log)?,
            zstd: Zstd,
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
        link!(aws => aws: Aws);
        link!(console => console: Console);
        link!(deliveries => deliveries: Deliveries);
        link!(dns => dns: Dns);
        link!(files => files: Files);
        link!(gauges => reports: Reports);
        link!(http => http: Http);
        link!(kafka => clusters: Clusters);
        link!(odbc => odbc: Odbc);
        link!(positions => positions: Positions);
        link!(readers => readers: Readers);
        link!(requests => requests: Requests);
        link!(runtime => reports: Reports);
        link!(schema_registry => schema_registry: RegistryAccess);
        link!(scratch => scratch: Scratch);
        link!(sink_control => sink_control: SinkControl);
        link!(subscription => subscription: Subscription);
        link!(tcp => tcp: Tcp);
        link!(zstd => zstd: Zstd);
        wasmtime_wasi::p2::add_to_linker_async(linker)
    }
}

impl WasiView for HostState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
