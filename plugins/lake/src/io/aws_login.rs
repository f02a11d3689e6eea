//! The Java classes that provide AWS credentials, and the endpoints of S3.

use ferrule_sdk::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    /// The config's key if it has one, and otherwise the worker's identity.
    KeyOrWorker,
    AssumedRole,
}

/// The worker tries its sources in AWS's usual order, so a class for one of them is honoured if no earlier one is set.
pub fn provider(key: &str, class: Option<&str>) -> Result<Provider, Problem> {
    let Some(class) = class else { return Ok(Provider::KeyOrWorker) };
    match class.rsplit('.').next().unwrap_or_default() {
        "DefaultAWSCredentialsProviderChain"
        | "DefaultCredentialsProvider"
        | "StaticCredentialsProvider"
        | "EnvironmentVariableCredentialsProvider"
        | "ProfileCredentialsProvider"
        | "WebIdentityTokenCredentialsProvider"
        | "WebIdentityTokenFileCredentialsProvider"
        | "InstanceProfileCredentialsProvider"
        | "EC2ContainerCredentialsProviderWrapper"
        | "ContainerCredentialsProvider" => Ok(Provider::KeyOrWorker),
        "AwsAssumeRoleCredentialsProvider" | "AssumeRoleAwsClientFactory" => Ok(Provider::AssumedRole),
        _ => {
            Err(Problem::invalid(key, class, "Ferrule runs no Java class. Remove it, and give an access key or a role"))
        }
    }
}

pub fn s3_endpoint(region: &str) -> String {
    let suffix = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    format!("https://s3.{region}.{suffix}")
}
