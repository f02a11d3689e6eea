//! Conversions between this crate's types and those generated from `wit/`.
//!
//! The host and the SDK generate different Rust types with the same shape, so both expand these macros.

/// Implements `From` both ways between two types with the same fields or variants.
///
/// A field converts by `Into`; one written as `[field]` is a list whose items do.
#[doc(hidden)]
#[macro_export]
macro_rules! mirror {
    (struct $a:ty, $b:ty { $($fields:tt)* }) => {
        $crate::mirror!(@struct $a, $b, $($fields)*);
        $crate::mirror!(@struct $b, $a, $($fields)*);
    };
    (enum $a:ty, $b:ty { $($variants:tt)* }) => {
        $crate::mirror!(@enum $a, $b, $($variants)*);
        $crate::mirror!(@enum $b, $a, $($variants)*);
    };
    (@struct $from:ty, $to:ty, $($field:ident)* $([$list:ident])*) => {
        impl From<$from> for $to {
            #[inline]
            fn from(from: $from) -> Self {
                Self { $($field: from.$field.into(),)* $($list: from.$list.into_iter().map(Into::into).collect(),)* }
            }
        }
    };
    (@enum $from:ty, $to:ty, $($variant:ident $(($payload:ident))?)*) => {
        impl From<$from> for $to {
            #[inline]
            fn from(from: $from) -> Self {
                type Source = $from;
                match from { $(Source::$variant $(($payload))? => Self::$variant $(($payload))?,)* }
            }
        }
    };
}

/// Mirrors every shared type, given the generated `imports` and `exports` modules of `ferrule:plugin`.
#[doc(hidden)]
#[macro_export]
macro_rules! mirror_contract {
    ($imports:ident, $exports:ident) => {
        const _: () = {
            use $crate::plugin as model;
            use $crate::wire::WireBatch;
            use $crate::{batch, config, mirror, odbc, verification};
            use $exports::{sink, source};
            use $imports::{config as wit_config, positions, records, runtime, types};

    mirror!(enum $crate::ErrorKind, types::ErrorKind { Retriable BadRecord BadConfig Fatal });
    mirror!(struct $crate::Error, types::Error { kind message });

    mirror!(enum batch::Encoding, records::Encoding { Null Bytes Text Msgpack });
    mirror!(struct batch::Span, records::Span { start len });
    mirror!(struct batch::Slot, records::Datum { encoding schema span });
    mirror!(struct batch::Header, records::Header { name value });

    mirror!(struct WireBatch, records::Batch { topics records data [schemas] [headers] });
    mirror!(struct model::Rejection, records::Rejection { index message });

            mirror!(enum config::KeyType, wit_config::KeyType {
                Boolean String Int Short Long Double List Class Password
            });
    mirror!(enum config::Importance, wit_config::Importance { High Medium Low });
    mirror!(enum config::Width, wit_config::Width { None Short Medium Long });
            mirror!(enum config::Rule, wit_config::Rule {
                Anything NonEmpty Range(bounds) OneOf(choices) OneOfIgnoringCase(choices)
            });
    mirror!(enum config::Grant, wit_config::Grant { Nothing Host(port_key) Url(ports) ReadPath WritePath });
            mirror!(struct config::Key, wit_config::Key {
                name key_type required default_value rule grant importance documentation group order_in_group width
                display_name dependents
            });
    mirror!(struct config::Problem, wit_config::Problem { key message });

    mirror!(struct model::RegisteredSchema, $imports::schema_registry::RegisteredSchema {
        id version format text references
    });
    mirror!(struct model::Progress, runtime::Progress { phase done total lag_ms });
    mirror!(struct model::Part, runtime::Part { name state done total });
    mirror!(struct model::HandBackPlan, $exports::handover::HandBackPlan { settings first_start started_topic });
    mirror!(struct model::TransactionSupport, $exports::transactions::Support { exactly_once boundaries });
            mirror!(struct model::SideRequest, $exports::side_input::SideRequest {
                topics_key connector_key identity start_offsets remedy timeout_ms
            });
    mirror!(struct model::Saved, $exports::side_input::Saved { entry whole_bytes });
    mirror!(enum odbc::Dialect, $imports::odbc::Dialect { Db2 Hana Postgresql });
    mirror!(enum odbc::TlsMode, $imports::odbc::TlsMode { Disable Prefer Require VerifyCa VerifyFull });
    mirror!(struct odbc::Target, $imports::odbc::Target { dialect host port database user password tls roots });
    mirror!(enum odbc::Fault, $imports::odbc::Fault { Outage Data Missing Denied Setup Other });
    mirror!(struct odbc::OdbcError, $imports::odbc::OdbcError { fault state message });
    mirror!(enum odbc::Form, $imports::odbc::Form { Integer Float Text Bytes });
    mirror!(enum odbc::Datum, $imports::odbc::Datum { Null Integer(number) Float(number) Text(text) Bytes(bytes) });
    mirror!(struct model::Position, positions::Position { offset state stale });
    mirror!(struct model::StateChange, source::StateChange { key value });
    mirror!(enum model::Boundary, source::Boundary { None Commit Abort });
    mirror!(struct model::Checkpoint, source::Checkpoint { records partition offset boundary [state] });
    mirror!(struct model::TopicPartition, sink::TopicPartition { topic partition });
    mirror!(struct model::Origins, sink::Origins { topics partitions offsets replayed });
    mirror!(struct verification::Keys, $imports::row_keys::Keys { columns values });
    mirror!(struct verification::Destination, $exports::row_checker::Destination { table unrepeatable_columns });
    mirror!(enum verification::Verdict, $exports::row_checker::Verdict { Same Missing Different Extra Absent Refused });
    mirror!(struct verification::Finding, $exports::row_checker::Finding { index verdict table key details });

            impl From<(u32, String)> for records::SchemaDefinition {
                fn from((id, json): (u32, String)) -> Self {
                    Self { id, json }
                }
            }

            impl From<records::SchemaDefinition> for (u32, String) {
                fn from(definition: records::SchemaDefinition) -> Self {
                    (definition.id, definition.json)
                }
            }

            impl From<(model::TopicPartition, i64)> for sink::PartitionOffset {
                fn from((model::TopicPartition { topic, partition }, offset): (model::TopicPartition, i64)) -> Self {
                    Self { topic, partition, offset }
                }
            }

            impl From<sink::PartitionOffset> for (model::TopicPartition, i64) {
                fn from(sink::PartitionOffset { topic, partition, offset }: sink::PartitionOffset) -> Self {
                    (model::TopicPartition { topic, partition }, offset)
                }
            }
        };
    };
}
