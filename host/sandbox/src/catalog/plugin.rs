//! One plugin in the catalog, and the loading of the component that holds it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrule_model::config::Key;
use ferrule_model::plugin::{Description, PluginKind};
use tokio::sync::OnceCell;

use super::version::Version;
use crate::compiler::Bundled;
use crate::environment::{Environment, Limits};
use crate::fault::Fault;
use crate::guests::{ConverterGuest, Instance, SinkGuest, SourceGuest, TransformGuest};
use crate::limits::Account;
use crate::runtime::{LinkedComponent, Runtime};
use crate::sandbox::SandboxSpec;

const MAX_PLUGINS: usize = 100;
const MAX_KEYS: usize = 2000;
const DESCRIBE_LIMITS: Limits = Limits { memory_bytes: 256 << 20, call_time: Duration::from_secs(5) };
/// The limit on CPU time is not enough, because WASI lets a guest sleep.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(15);

/// A task holds on to its plugin, and so keeps its code whatever happens to the file.
pub struct Plugin {
    pub class: String,
    pub kind: PluginKind,
    pub version: Version,
    /// A bundled plugin has no file.
    pub file: Option<PathBuf>,
    component: Component,
}

/// The plugins of one component share it.
enum Component {
    Bundled(Arc<BundledComponent>),
    FromFile(Arc<LoadedComponent>),
}

/// A bundled component is loaded on first use.
struct BundledComponent {
    runtime: Arc<Runtime>,
    bundled: Bundled,
    loaded: OnceCell<Result<LoadedComponent, String>>,
}

struct LoadedComponent {
    linked: Arc<LinkedComponent>,
    /// They lack the keys that stand for families.
    descriptions: Vec<Description>,
    /// Each class with the start of one of its families of keys.
    key_families: Vec<(String, String)>,
}

impl Plugin {
    /// Lists a bundled component's plugins without loading it.
    pub(super) fn bundled(runtime: &Arc<Runtime>, bundled: Bundled) -> Vec<Arc<Self>> {
        let component = Arc::new(BundledComponent { runtime: runtime.clone(), bundled, loaded: OnceCell::new() });
        let plugins = bundled.listing.lines().filter_map(|line| {
            let [kind, version, class] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                class: class.into(),
                kind: PluginKind::ALL.into_iter().find(|known| known.name() == kind)?,
                version: Version::new(version),
                file: None,
                component: Component::Bundled(component.clone()),
            })
        });
        plugins.map(Arc::new).collect()
    }

    /// Compiles a component and asks which plugins it holds. The error says what is wrong with the file.
    pub(super) async fn load(runtime: &Arc<Runtime>, file: PathBuf, wasm: Vec<u8>) -> Result<Vec<Arc<Self>>, String> {
        let runtime = runtime.clone();
        let component = Arc::new(LoadedComponent::load(move || runtime.load(&wasm)).await?);
        let plugins = component.descriptions.iter().map(|description| Self {
            class: description.class.clone(),
            kind: description.kind,
            version: Version::new(&description.version),
            file: Some(file.clone()),
            component: Component::FromFile(component.clone()),
        });
        Ok(plugins.map(Arc::new).collect())
    }

    async fn description(&self) -> Result<Option<&Description>, Fault> {
        Ok(self.loaded().await?.descriptions.iter().find(|description| description.class == self.class))
    }

    pub async fn keys(&self) -> Result<&[Key], Fault> {
        Ok(self.description().await?.map_or(&[], |description| &description.keys))
    }

    /// Whether this is a converter that the worker must serve Schema Registry to.
    pub async fn uses_registry(&self) -> Result<bool, Fault> {
        Ok(self.description().await?.is_some_and(|description| description.uses_registry))
    }

    /// A key such as `http.header.*` stands for all that start alike. This returns each such start, with its last dot.
    pub async fn key_families(&self) -> Result<Vec<String>, Fault> {
        let own = self.loaded().await?.key_families.iter().filter(|(class, _)| *class == self.class);
        Ok(own.map(|(_, start)| start.clone()).collect())
    }

    /// Returns the name of each interface that the component imports, and whether the worker serves it.
    pub async fn imports(&self) -> Result<&[(String, bool)], Fault> {
        Ok(&self.loaded().await?.linked.imports)
    }

    pub async fn instantiate(&self, environment: Environment) -> Result<Instance, Fault> {
        instantiate(&self.loaded().await?.linked, &self.class, environment).await
    }

    async fn loaded(&self) -> Result<&LoadedComponent, Fault> {
        match &self.component {
            Component::Bundled(component) => component.loaded().await.map_err(Fault::Breach),
            Component::FromFile(component) => Ok(component),
        }
    }
}

impl BundledComponent {
    async fn loaded(self: &Arc<Self>) -> Result<&LoadedComponent, String> {
        if !self.loaded.initialized() {
            let this = self.clone();
            let runtime = self.runtime.clone();
            let bundled = self.bundled;
            // Loading has its own task, so that its work is kept even if this caller is cancelled.
            let load = tokio::spawn(async move {
                this.loaded.get_or_init(|| LoadedComponent::load(move || runtime.load_bundled(bundled))).await;
            });
            let _ = load.await;
        }
        self.loaded.get().ok_or("it could not be compiled")?.as_ref().map_err(Clone::clone)
    }
}

impl LoadedComponent {
    async fn load(link: impl FnOnce() -> Result<LinkedComponent, String> + Send + 'static) -> Result<Self, String> {
        let compile = tokio::task::spawn_blocking(link);
        let linked = Arc::new(compile.await.map_err(|error| format!("it could not be compiled: {error}"))??);
        let mut descriptions = tokio::time::timeout(DESCRIBE_TIMEOUT, describe(&linked))
            .await
            .map_err(|_| "it did not describe itself in time")?
            .map_err(|fault| fault.to_string())?;
        check_descriptions(&descriptions)?;
        let mut key_families = Vec::new();
        for Description { class, keys, .. } in &mut descriptions {
            for family in keys.extract_if(.., |key| key.name.ends_with(".*")) {
                key_families.push((class.clone(), family.name.trim_end_matches('*').into()));
            }
        }
        Ok(Self { linked, descriptions, key_families })
    }
}

async fn instantiate(linked: &Arc<LinkedComponent>, class: &str, environment: Environment) -> Result<Instance, Fault> {
    let component = linked.clone();
    Instance::new(SandboxSpec { component, class: class.into(), environment, account: Account::default() }).await
}

/// Also checks that the component exports the interface of each kind of plugin that it describes.
async fn describe(linked: &Arc<LinkedComponent>) -> Result<Vec<Description>, Fault> {
    let new_instance = || instantiate(linked, "", Environment::isolated(DESCRIBE_LIMITS));
    let descriptions = new_instance().await?.describe().await?;
    for description in descriptions.iter().take(MAX_PLUGINS) {
        let instance = new_instance().await?;
        match description.kind {
            PluginKind::Source => drop(SourceGuest::new(instance)?),
            PluginKind::Sink => drop(SinkGuest::new(instance)?),
            PluginKind::Transform => drop(TransformGuest::new(instance)?),
            PluginKind::Converter => drop(ConverterGuest::new(instance)?),
        }
    }
    Ok(descriptions)
}

fn check_descriptions(descriptions: &[Description]) -> Result<(), String> {
    if !(1..=MAX_PLUGINS).contains(&descriptions.len()) {
        return Err(format!("it describes {} plugins, and must hold from 1 to {MAX_PLUGINS}", descriptions.len()));
    }
    let is_word = |text: &str| (1..=250).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    let mut classes = HashSet::new();
    for Description { class, version, keys, .. } in descriptions {
        if !is_word(class) || !is_word(version) {
            return Err("a class and a version must each be 1 to 250 printable ASCII characters, with no space".into());
        }
        if !classes.insert(class) {
            return Err(format!("it describes {class} twice"));
        }
        if keys.len() > MAX_KEYS {
            return Err(format!("{class} defines more than {MAX_KEYS} keys"));
        }
        let mut names = HashSet::new();
        for key in keys {
            if !names.insert(&key.name) {
                return Err(format!("{class} defines the key {:.250} twice", key.name));
            }
        }
    }
    Ok(())
}
