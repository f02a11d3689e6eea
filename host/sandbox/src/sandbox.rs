//! One instance of a component: its store, its exports, and the limits around each call.

use std::sync::Arc;

use wasmtime::component::{Instance, InstancePre};
use wasmtime::{Store, Trap, UpdateDeadline, WasmBacktrace};

use crate::bindings::{guest, host};
use crate::environment::Environment;
use crate::fault::{Fault, truncate_message};
use crate::host_state::HostState;
use crate::imports::guest_log::GuestLog;
use crate::limits::{Account, CallTimer};
use crate::runtime::LinkedComponent;

const MAX_TRACE_FRAMES: usize = 12;

/// All that is needed to create a sandbox for one plugin.
#[derive(Clone)]
pub struct SandboxSpec {
    pub component: Arc<LinkedComponent>,
    /// The class picks one of the component's plugins.
    pub class: String,
    pub environment: Environment,
    pub account: Account,
}

/// Dropping a sandbox kills its guest, even in the middle of a call.
pub struct Sandbox {
    pub store: Store<HostState>,
    pub caller: Caller,
    pub spec: Box<SandboxSpec>,
    instance: Instance,
}

impl Sandbox {
    pub async fn new(spec: SandboxSpec) -> Result<Self, Fault> {
        let SandboxSpec { component, environment, account, .. } = &spec;
        let runtime = &component.runtime;
        let log = Arc::new(GuestLog::new(environment.log.clone(), environment.usage.clone()));
        let state = HostState::new(environment, account, &log, &runtime.file_watcher)?;
        let mut store = Store::new(&runtime.engine, state);
        store.limiter(|state| &mut state.memory);
        // With its own kind of yield, tokio serves its sockets before the guest runs again.
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        store.set_epoch_deadline(1);
        let caller = Caller { timer: CallTimer::new(runtime.ticker.clone(), environment, account), log };
        let instance = caller.call("its start-up", component.instance_pre.instantiate_async(&mut store)).await?;
        Ok(Self { store, caller, spec: spec.into(), instance })
    }

    /// Looks up an interface that the component must export, and checks its types.
    pub fn exports<I: Interface>(&mut self) -> Result<I, Fault> {
        self.optional_exports()?.ok_or_else(|| Fault::Breach(format!("it does not export the {} interface", I::NAME)))
    }

    /// Returns `None` if the component does not export the interface.
    pub fn optional_exports<I: Interface>(&mut self) -> Result<Option<I>, Fault> {
        let instance_pre = &self.spec.component.instance_pre;
        if instance_pre.component().get_export_index(None, format!("ferrule:plugin/{}@0.1.0", I::NAME)).is_none() {
            return Ok(None);
        }
        I::load(instance_pre, &mut self.store, &self.instance).map(Some).map_err(|error| {
            Fault::Breach(format!("its {} interface differs from the one in the contract's WIT: {error:#}", I::NAME))
        })
    }
}

/// The generated functions of one exported interface.
pub trait Interface: Sized {
    const NAME: &str;

    fn load(pre: &InstancePre<HostState>, store: &mut Store<HostState>, instance: &Instance) -> wasmtime::Result<Self>;
}

macro_rules! interfaces {
    ($($module:ident = $name:literal,)*) => {$(
        impl Interface for guest::$module::Guest {
            const NAME: &str = $name;

            fn load(
                pre: &InstancePre<HostState>,
                store: &mut Store<HostState>,
                instance: &Instance,
            ) -> wasmtime::Result<Self> {
                guest::$module::GuestIndices::new(pre)?.load(store, instance)
            }
        }
    )*};
}

interfaces! {
    advice = "advice",
    converter = "converter",
    handover = "handover",
    leftovers = "leftovers",
    plugin = "plugin",
    reader = "reader",
    row_checker = "row-checker",
    row_reader = "row-reader",
    side_input = "side-input",
    signals = "signals",
    sink = "sink",
    source = "source",
    transactions = "transactions",
    transform = "transform",
}

/// Runs each call under the time limit, and turns a trap into a readable trace.
pub struct Caller {
    timer: CallTimer,
    log: Arc<GuestLog>,
}

impl Caller {
    pub async fn call<T>(&self, name: &str, call: impl Future<Output = wasmtime::Result<T>>) -> Result<T, Fault> {
        self.timer.run(call).await.map_err(|error| Fault::Trap(self.trace(name, &error)))
    }

    /// Runs a function that can return an error of its own.
    pub async fn try_call<T>(
        &self,
        name: &str,
        call: impl Future<Output = wasmtime::Result<Result<T, host::types::Error>>>,
    ) -> Result<T, Fault> {
        self.call(name, call).await?.map_err(|mut error| {
            truncate_message(&mut error.message);
            Fault::Plugin(error.into())
        })
    }

    fn trace(&self, name: &str, error: &wasmtime::Error) -> String {
        let cause = error.root_cause();
        let mut trace = match (error.downcast_ref::<Trap>(), self.log.crash_message()) {
            (Some(_), Some(message)) => format!("the plugin trapped in {name}: {message}\n{cause}"),
            (Some(_), None) => format!("the plugin trapped in {name}: {cause}"),
            (None, _) => format!("the plugin was stopped in {name}: {cause}"),
        };
        let frames = error.downcast_ref::<WasmBacktrace>().map(WasmBacktrace::frames).unwrap_or_default();
        for frame in frames.iter().take(MAX_TRACE_FRAMES) {
            let function = match frame.func_name() {
                Some(symbol) => format!("{:#}", rustc_demangle::demangle(symbol)),
                None => format!("function {}", frame.func_index()),
            };
            trace += &format!("\n\tat {function:.200}");
        }
        trace
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::environment::Limits;
    use crate::runtime::Runtime;

    /// No function has parameters, `transform` lacks `apply`, and `sink` is absent.
    const WRONG_EXPORTS: &str = r#"(component
        (core module $module (func (export "f")))
        (core instance $core (instantiate $module))
        (func $f (canon lift (core func $core "f")))
        (instance $plugin (export "describe" (func $f)) (export "validate" (func $f)) (export "task-configs" (func $f)))
        (instance $signals (export "signal" (func $f)))
        (instance $transform (export "start" (func $f)))
        (export "ferrule:plugin/plugin@0.1.0" (instance $plugin))
        (export "ferrule:plugin/signals@0.1.0" (instance $signals))
        (export "ferrule:plugin/transform@0.1.0" (instance $transform)))"#;

    #[tokio::test]
    async fn an_export_that_does_not_match_the_contract_is_refused_with_the_reason() {
        let cache = tempfile::tempdir().unwrap();
        let runtime = Arc::new(Runtime::new(cache.path().to_owned().into()).unwrap());
        let component = runtime.load(&wat::parse_str(WRONG_EXPORTS).unwrap()).unwrap().into();
        let environment = Environment::isolated(Limits { memory_bytes: 1 << 20, call_time: Duration::from_secs(5) });
        let spec = SandboxSpec { component, class: String::new(), environment, account: Account::default() };
        let mut sandbox = Sandbox::new(spec).await.unwrap();

        let reason = sandbox.optional_exports::<guest::signals::Guest>().err().unwrap().to_string();
        assert!(reason.contains("its signals interface") && reason.contains("type mismatch"), "{reason}");
        let reason = sandbox.exports::<guest::transform::Guest>().err().unwrap().to_string();
        assert!(reason.contains("does not have export `apply`"), "{reason}");
        let reason = sandbox.exports::<guest::sink::Guest>().err().unwrap().to_string();
        assert!(reason.contains("it does not export the sink interface"), "{reason}");
        assert!(sandbox.optional_exports::<guest::sink::Guest>().unwrap().is_none());
    }
}
