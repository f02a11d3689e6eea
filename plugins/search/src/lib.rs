//! A sink for OpenSearch and Elasticsearch, under the classes and keys of Confluent's and Aiven's.

mod bulk;
mod client;
mod document;
mod indices;
mod operations;
mod settings;
mod task;

use task::SearchSink;

ferrule_sdk::export!(sink SearchSink<task::Confluent>, sink SearchSink<task::Aiven>, sink SearchSink<task::AivenBefore4>);
