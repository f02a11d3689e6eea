//! Debezium's transforms.

mod changed_fields;
mod envelope;
mod header_to_value;
mod mongodb;
mod outbox;
mod partitions;
mod rewrite;
mod router;
mod schema_change_filter;
#[cfg(test)]
mod tests;
mod time_zones;
mod unwrap;
mod unwrap_from_envelope;

use router::{ByLogicalTable, Router, ToLogicalTopic};

ferrule_sdk::export!(
    transform unwrap::ExtractNewRecordState,
    transform Router<ByLogicalTable>,
    transform Router<ToLogicalTopic>,
    transform outbox::EventRouter,
    transform mongodb::ExtractNewDocumentState,
    transform mongodb::MongoEventRouter,
    transform changed_fields::ExtractChangedRecordState,
    transform header_to_value::HeaderToValue,
    transform partitions::PartitionRouting,
    transform schema_change_filter::SchemaChangeEventFilter,
    transform time_zones::TimezoneConverter,
    transform unwrap_from_envelope::UnwrapFromEnvelope
);
