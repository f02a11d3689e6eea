//! Compares Debezium's versions, for the report of a migration.

/// Whether `version` is known to be older than this major and minor release.
pub fn is_before(version: Option<&str>, release: [u32; 2]) -> bool {
    let numbers = version.unwrap_or_default().split('.').take(2).map(str::parse).collect::<Result<Vec<u32>, _>>();
    numbers.is_ok_and(|numbers| *numbers < release[..])
}
