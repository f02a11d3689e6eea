//! The steps from a config to a deployment: resolving its placeholders, validating it, and granting its plugins.

use std::sync::Arc;

use ferrule_config::keys::{self, CLASS};
use ferrule_config::{
    Loggers, Origin, Resolved, Result, Secrets, SentConfig, WorkerConfig, WorkerError, converter_key,
};
use ferrule_data::converters::RecordPart;
use ferrule_model::config::{Problem, Settings};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{Catalog, Fault, Plugin, Policy};

use crate::changed_defaults::changed_defaults;
use crate::converters::ConverterSpec;
use crate::deployment::{Deployment, StartFailure, within_call_timeout};
use crate::grants::grants_and_passwords;
use crate::host::DeployHost;
use crate::pipeline::Pipeline;
use crate::plugins::{LookupError, Plugins};
use crate::validation::{self, Validation};

pub struct Deployer {
    pub config: Arc<WorkerConfig>,
    pub plugins: Plugins,
    policy: Arc<Policy>,
    loggers: Arc<Loggers>,
}

impl Deployer {
    pub fn new(config: Arc<WorkerConfig>, catalog: Arc<Catalog>, policy: Arc<Policy>, loggers: Arc<Loggers>) -> Self {
        Self { config, plugins: Plugins::new(catalog), policy, loggers }
    }

    /// Checks those of the worker's own converters that are plugins, which waits until their files are loaded.
    pub async fn check_default_converters(&self) -> Result<(), String> {
        for part in RecordPart::ALL {
            let found = ConverterSpec::find(&self.config, &self.plugins, part, &Settings::new()).await;
            if let Some(spec) = found.map_err(|problem| problem.message)? {
                spec.check().map_err(|error| error.message)?;
            }
        }
        Ok(())
    }

    /// Fills in the placeholders of a trusted config: one that is stored, or has passed validation.
    pub async fn resolve(&self, written: Settings) -> Result<Arc<Resolved>, Problem> {
        self.resolve_partly(written, Origin::Operator).await?.complete().map(Arc::new)
    }

    async fn resolve_partly(&self, written: Settings, origin: Origin) -> Result<Resolved, Problem> {
        if !self.config.providers.is_used_by(&written) {
            return self.config.providers.resolve(written, origin);
        }
        let config = self.config.clone();
        let resolving = tokio::task::spawn_blocking(move || config.providers.resolve(written, origin));
        resolving.await.map_err(|panic| Problem::new("config.providers", panic.to_string()))?
    }

    /// Resolves a new config, and checks that it reads nothing that it may not. It must not run if there are problems.
    async fn resolve_new(&self, sent: &SentConfig, origin: Origin) -> Result<(Arc<Resolved>, Vec<Problem>)> {
        let mut resolved = self.resolve_partly(sent.without_nulls()?, origin).await?;
        let mut problems = resolved.unresolved.clone();
        problems.extend(validation::unlisted_aliases(&resolved.settings));
        if origin == Origin::Request {
            problems
                .extend(validation::admit(&self.config, &self.policy, &self.plugins, &mut resolved.settings).await?);
        }
        Ok((resolved.into(), problems))
    }

    async fn pipeline(&self, resolved: &Arc<Resolved>, passwords: &Secrets) -> Result<Pipeline, Problem> {
        Pipeline::new(&self.config, &self.policy, &self.loggers, &self.plugins, resolved.clone(), passwords).await
    }

    /// The config must be valid. With a `task_count`, the deployment has only one task's part of the rate limit.
    async fn deploy(
        &self,
        plugin: Arc<Plugin>,
        resolved: &Arc<Resolved>,
        task_count: Option<usize>,
        host: &dyn DeployHost,
    ) -> Result<Deployment, Problem> {
        let config = &resolved.settings;
        let (mut grants, passwords) =
            grants_and_passwords(&self.policy, &plugin, keys::for_grants(config, plugin.kind)).await?;
        // The bundled file connectors fall back to the console, as Kafka's do.
        grants.console |= plugin.file.is_none() && !config.contains_key("sandbox.console");
        grants.has_aws_hosts = plugin.file.is_none();
        let resolved = with_default_converters(resolved, &plugin).await?;
        let mut pipeline = self.pipeline(&resolved, &passwords).await?;
        if let (Some(limit), Some(task_count)) = (&mut pipeline.rate_limit, task_count) {
            *limit = limit.divided_by(task_count);
        }
        Ok(Deployment {
            plugin,
            guest_config: keys::for_guest(config),
            grants: grants.into(),
            positions: host.positions(&pipeline.name, config),
            pipeline: pipeline.into(),
        })
    }

    /// Deploys a stored config for a connector, whose tasks then share the deployment.
    pub async fn deploy_to_start(
        &self,
        resolved: &Arc<Resolved>,
        host: &dyn DeployHost,
    ) -> Result<Deployment, StartFailure> {
        self.check_and_deploy(resolved, None, host).await
    }

    /// Deploys a stored config for one of `task_count` tasks, which may run on different workers.
    pub async fn deploy_task_to_start(
        &self,
        resolved: &Arc<Resolved>,
        task_count: usize,
        host: &dyn DeployHost,
    ) -> Result<Deployment, StartFailure> {
        self.check_and_deploy(resolved, Some(task_count), host).await
    }

    async fn check_and_deploy(
        &self,
        resolved: &Arc<Resolved>,
        task_count: Option<usize>,
        host: &dyn DeployHost,
    ) -> Result<Deployment, StartFailure> {
        let config = &resolved.settings;
        let plugin = self.find_connector(resolved).await.map_err(StartFailure::MissingPlugin)?;
        // The worker's settings and the plugin may have changed since the config was stored.
        let fatal = |error: WorkerError| StartFailure::Fatal(error.to_string());
        let checked = validation::check_connector(&self.config, &self.plugins, &plugin, config).await;
        let mut validation = checked.map_err(fatal)?;
        validation.report_all(validation::unlisted_transforms(config));
        validation.report_all(validation::ineffective_protections(&self.config, config, &validation));
        validation.without_secrets(resolved).as_result().map_err(fatal)?;
        let deployed = self.deploy(plugin, resolved, task_count, host).await;
        deployed.map_err(|problem| StartFailure::Fatal(resolved.secrets.redact(&problem.message)))
    }

    /// Deploys a trusted config so that a request can call its plugin. No task runs with the result.
    pub async fn deploy_for_request(&self, resolved: &Arc<Resolved>, host: &dyn DeployHost) -> Result<Deployment> {
        host.require_plugins_of(&resolved.settings)?;
        let plugin = self.find_connector(resolved).await.map_err(WorkerError::Invalid)?;
        let deployed = self.deploy(plugin, resolved, None, host).await;
        deployed.map_err(|problem| WorkerError::Invalid(resolved.secrets.redact(&problem.message)))
    }

    async fn find_connector(&self, resolved: &Resolved) -> Result<Arc<Plugin>, String> {
        let found = self.plugins.find_connector(&resolved.settings).await;
        found.map_err(|error| resolved.secrets.redact(&self.plugins.explain(&resolved.settings, error)))
    }

    /// Lists the config's errors key by key. This fails only if the config names no plugin that could check it.
    pub async fn validate(&self, sent: &SentConfig, origin: Origin, host: &dyn DeployHost) -> Result<Validation> {
        let (resolved, problems) = self.resolve_new(sent, origin).await?;
        if let Some(problem) = problems.iter().find(|problem| problem.key == CLASS) {
            return Err(problem.clone().into());
        }
        match self.validate_resolved(sent, &resolved, problems, host).await {
            Ok(validation) => Ok(validation.without_secrets(&resolved)),
            Err(error) => Err(error.map_message(|message| resolved.secrets.redact(message))),
        }
    }

    /// Checks only what needs no secret, file or server: no placeholder is filled in, and no plugin sees the config.
    pub async fn validate_offline(&self, sent: &SentConfig, host: &dyn DeployHost) -> Result<Validation> {
        let mut config = sent.without_nulls()?;
        // The checks of a client's settings read the key stores that those name.
        let for_clients = Vec::from_iter(config.extract_if(.., |key, _| {
            key.contains(".override.") || (keys::is_for_converter(key) && key.contains("ssl."))
        }));
        let found = self.plugins.find_connector(&config).await;
        host.require_plugins_of(&config)?;
        let plugin = found.map_err(|error| WorkerError::Invalid(self.plugins.explain(&config, error)))?;
        let mut validation = validation::check_connector(&self.config, &self.plugins, &plugin, &config).await?;
        validation.report_all(validation::unlisted_aliases(&config));
        validation.report_all(validation::ineffective_keys(&self.config, &config, &validation));
        let with_placeholders = config.iter().filter(|(_, value)| value.contains("${")).map(|(key, _)| key);
        for key in with_placeholders.chain(for_clients.iter().map(|(key, _)| key)) {
            validation.entry(key).errors.clear();
        }
        validation.report_nulls(sent);
        Ok(validation)
    }

    async fn validate_resolved(
        &self,
        sent: &SentConfig,
        resolved: &Arc<Resolved>,
        mut problems: Vec<Problem>,
        host: &dyn DeployHost,
    ) -> Result<Validation> {
        let config = &resolved.settings;
        let found = self.plugins.find_connector(config).await;
        host.require_plugins_of(config)?;
        let (mut validation, plugin) = match found {
            Ok(plugin) => {
                (validation::check_connector(&self.config, &self.plugins, &plugin, config).await?, Some(plugin))
            }
            Err(LookupError::NoSuchVersion { newest, message }) => {
                (validation::check_missing_version(&self.plugins, &newest, &message, config), None)
            }
            Err(error) => return Err(WorkerError::Invalid(self.plugins.explain(config, error))),
        };
        // Errors about the text of a placeholder that was not filled in would only mislead.
        for problem in &resolved.unresolved {
            validation.entry(&problem.key).errors.clear();
        }
        if plugin.is_some() {
            problems.extend(validation::ineffective_keys(&self.config, config, &validation));
        }
        validation.report_all(problems);
        validation.report_nulls(sent);
        // No plugin runs with a config that is known to be wrong.
        if let Some(plugin) = plugin
            && validation.errors().next().is_none()
        {
            match self.deploy(plugin, resolved, None, host).await {
                Ok(deployment) => {
                    validation.grants = deployment.granted();
                    let problems = within_call_timeout(self.ask_plugins(&deployment))
                        .await
                        .map_err(|fault| WorkerError::from(fault).map_message(|message| deployment.redact(message)))?;
                    if problems.is_empty() {
                        validation.advice.extend(deployment.plugin_warnings().await);
                    }
                    validation.report_all(problems);
                }
                Err(problem) => validation.report(problem),
            }
        }
        Ok(validation)
    }

    async fn ask_plugins(&self, deployment: &Deployment) -> Result<Vec<Problem>, Fault> {
        let mut problems = deployment.validate_with_plugins().await?;
        if self.config.cluster.is_some() {
            problems.extend(deployment.validate_transactions().await?);
        }
        Ok(problems)
    }

    /// Lists what consumers may see change when the connector moves here from Kafka Connect. The Java connector's
    /// version is taken for that of its transforms too.
    pub async fn differences(
        &self,
        sent: &SentConfig,
        java_version: Option<&str>,
        host: &dyn DeployHost,
    ) -> Result<Vec<String>> {
        self.validate(sent, Origin::Request, host).await?.as_result()?;
        let resolved = self.resolve(sent.without_nulls()?).await?;
        let deployment = self.deploy_for_request(&resolved, host).await?;
        let mut differences = changed_defaults(&self.config, &deployment);
        let of_plugins = within_call_timeout(deployment.plugin_differences(java_version)).await;
        differences.extend(of_plugins.map_err(|fault| deployment.plugin_error(fault))?);
        Ok(differences)
    }

    /// The config has only converters, with options from a stored config or from the worker's.
    pub async fn pipeline_for_decoding(&self, written: Settings) -> Result<Pipeline> {
        let resolved = self.resolve(written).await?;
        let pipeline = self.pipeline(&resolved, &Secrets::default()).await;
        pipeline.map_err(|problem| WorkerError::Invalid(resolved.secrets.redact(&problem.message)))
    }

    /// Checks only the converters and transforms, so the connector's own keys may be missing. Without a
    /// `connector.class`, a config that names topics to read is a sink's.
    pub async fn pipeline_for_preview(
        &self,
        sent: &SentConfig,
        host: &dyn DeployHost,
    ) -> Result<(Pipeline, PluginKind)> {
        let (resolved, problems) = self.resolve_new(sent, Origin::Request).await?;
        if let Some(problem) = problems.into_iter().next() {
            return Err(problem.into());
        }
        let config = &resolved.settings;
        let prepare = async {
            host.require_plugins_of(config)?;
            let kind = match self.plugins.find_connector(config).await {
                Ok(plugin) => plugin.kind,
                Err(error) if config.contains_key(CLASS) => {
                    return Err(WorkerError::Invalid(self.plugins.explain(config, error)));
                }
                Err(_) if config.contains_key(keys::TOPICS) || config.contains_key(keys::TOPICS_REGEX) => {
                    PluginKind::Sink
                }
                Err(_) => PluginKind::Source,
            };
            let mut validation = Validation::default();
            validation.define("", keys::extensions(PluginKind::Sink), config);
            validation::check_pipeline(&self.config, &self.plugins, config, &mut validation).await?;
            validation.without_secrets(&resolved).as_result()?;
            Ok((self.pipeline(&resolved, &Secrets::default()).await?, kind))
        };
        prepare.await.map_err(|error| error.map_message(|message| resolved.secrets.redact(message)))
    }
}

/// A plugin whose records only one converter keeps whole, such as a mirror's bytes, declares that as its default.
async fn with_default_converters(resolved: &Arc<Resolved>, plugin: &Plugin) -> Result<Arc<Resolved>, Problem> {
    let mut resolved = resolved.clone();
    let declared = plugin.keys().await.map_err(|fault| Problem::new(CLASS, fault.to_string()))?;
    for key in declared.iter().filter(|key| RecordPart::ALL.into_iter().any(|part| converter_key(part) == key.name)) {
        if let Some(class) = key.default_value.clone().filter(|_| !resolved.settings.contains_key(&key.name)) {
            Arc::make_mut(&mut resolved).settings.insert(key.name.clone(), class);
        }
    }
    Ok(resolved)
}
