//! The wasmtime engine that all instances share, and the linking of components to the imports.

use std::sync::Arc;

use wasmtime::Engine;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, InstancePre, Linker, LinkerInstance, ResourceType};

use crate::bindings::guest;
use crate::compiler::{self, Bundled, CacheDirs};
use crate::epoch::EpochTicker;
use crate::host_state::HostState;
use crate::imports::file_watcher::FileWatcher;

const CONTRACT: &str = "ferrule:plugin@0.1";
const SERVED_WASI_PACKAGES: [&str; 6] =
    ["wasi:cli/", "wasi:clocks/", "wasi:filesystem/", "wasi:io/", "wasi:random/", "wasi:sockets/"];

pub struct Runtime {
    pub engine: Engine,
    pub ticker: EpochTicker,
    pub file_watcher: Arc<FileWatcher>,
    linker: Linker<HostState>,
    cache_dirs: CacheDirs,
}

/// A component that is ready to instantiate.
pub struct LinkedComponent {
    pub runtime: Arc<Runtime>,
    pub instance_pre: InstancePre<HostState>,
    /// The name of each import, and whether the worker serves it.
    pub imports: Vec<(String, bool)>,
}

impl Runtime {
    pub fn new(cache_dirs: CacheDirs) -> wasmtime::Result<Self> {
        let engine = compiler::new_engine()?;
        let mut linker = Linker::new(&engine);
        HostState::add_to_linker(&mut linker)?;
        let ticker = EpochTicker::start(&engine)?;
        Ok(Self { engine, ticker, file_watcher: Arc::default(), linker, cache_dirs })
    }

    /// Compiles and links a component. This call blocks. The error says what is wrong with the file.
    pub fn load(self: Arc<Self>, wasm: &[u8]) -> Result<LinkedComponent, String> {
        check_preamble(wasm)?;
        let component = compiler::compile(&self.engine, &self.cache_dirs, wasm).map_err(|error| {
            format!("it is damaged, or is still being copied and will be loaded when it is whole: {error:#}")
        })?;
        self.into_linked(&component)
    }

    /// This call blocks.
    pub fn load_bundled(self: Arc<Self>, bundled: Bundled) -> Result<LinkedComponent, String> {
        match bundled.deserialize(&self.engine) {
            Some(component) => self.into_linked(&component),
            None => self.load(bundled.wasm),
        }
    }

    fn into_linked(self: Arc<Self>, component: &Component) -> Result<LinkedComponent, String> {
        let instance_pre =
            self.link(component).map_err(|error| format!("it does not fit the contract {CONTRACT}: {error:#}"))?;
        let component_type = component.component_type();
        let imports = component_type.imports(&self.engine).map(|(name, _)| (name.into(), is_served(name))).collect();
        Ok(LinkedComponent { runtime: self, instance_pre, imports })
    }

    fn link(&self, component: &Component) -> wasmtime::Result<InstancePre<HostState>> {
        let mut linker = self.linker.clone();
        let mut stubs = Stubs { engine: &self.engine, known_resources: Vec::new() };
        for (name, import) in component.component_type().imports(&self.engine) {
            if is_served(name) {
                stubs.note_resources(&import.ty);
            } else {
                stubs.define(&mut linker.root(), name, name, &import.ty)?;
            }
        }
        let instance_pre = linker.instantiate_pre(component)?;
        // `plugin` is the one interface that every component must export.
        guest::plugin::GuestIndices::new(&instance_pre)?;
        Ok(instance_pre)
    }
}

fn check_preamble(wasm: &[u8]) -> Result<(), &'static str> {
    match wasm {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            Err("it is a core WebAssembly module, not a component. Link it with wasm-component-ld")
        }
        [0, b'a', b's', b'm', ..] => Ok(()),
        [] => Err("it is empty. If it is still being copied, it will be loaded when it is whole"),
        _ => Err("it is not WebAssembly"),
    }
}

fn is_served(import: &str) -> bool {
    let is_wasi = import.contains("@0.2.") && SERVED_WASI_PACKAGES.iter().any(|package| import.starts_with(package));
    is_wasi || import.starts_with("ferrule:plugin/")
}

/// Defines the imports that the worker does not serve, as functions that trap with their own name.
///
/// wasmtime's `define_unknown_imports_as_traps` would also stub WASI imports of another 0.2.x version than ours, and
/// would give a new type to each served resource that an unserved interface uses.
struct Stubs<'a> {
    engine: &'a Engine,
    /// A later import may use one of these, and must not define it again.
    known_resources: Vec<ResourceType>,
}

impl Stubs<'_> {
    fn note_resources(&mut self, item: &ComponentItem) {
        match item {
            ComponentItem::ComponentInstance(instance) => {
                for (_, export) in instance.exports(self.engine) {
                    self.note_resources(&export.ty);
                }
            }
            ComponentItem::Resource(resource) => self.known_resources.push(*resource),
            _ => {}
        }
    }

    fn define(
        &mut self,
        linker: &mut LinkerInstance<'_, HostState>,
        name: &str,
        full_name: &str,
        item: &ComponentItem,
    ) -> wasmtime::Result<()> {
        match item {
            ComponentItem::ComponentInstance(instance) => {
                let mut inner = linker.instance(name)?;
                for (name, export) in instance.exports(self.engine) {
                    self.define(&mut inner, name, &format!("{full_name}#{name}"), &export.ty)?;
                }
            }
            ComponentItem::Resource(resource) if !self.known_resources.contains(resource) => {
                self.known_resources.push(*resource);
                linker.resource(name, ResourceType::host::<()>(), |_, _| Ok(()))?;
            }
            ComponentItem::ComponentFunc(_) => {
                let message = format!("the plugin called {full_name}, which Ferrule does not serve");
                linker.func_new(name, move |_, _, _, _| Err(wasmtime::Error::msg(message.clone())))?;
            }
            _ => {}
        }
        Ok(())
    }
}
