//! The names for what Connect has and Protobuf lacks, and the reverse. Most are Confluent's.

use protox::prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

/// This starts the name of a struct that stands for a oneof.
pub const UNION: &str = "io.confluent.connect.protobuf.Union.";
pub const ENUM: &str = "io.confluent.connect.protobuf.Enum";
pub const TAG: &str = "io.confluent.connect.protobuf.Tag";
pub const UNNAMED: &str = "ConnectDefault";

pub const FIELD_META: &str = "confluent.field_meta";
pub const MESSAGE_META: &str = "confluent.message_meta";
/// The parameter of a message's option that holds its Connect schema.
pub const CONNECT_SCHEMA: &str = "connect.schema";
pub const CONNECT_TYPE: &str = "connect.type";

pub const DECIMAL: &str = "confluent.type.Decimal";
pub const DATE: &str = "google.type.Date";
pub const TIME: &str = "google.type.TimeOfDay";
pub const TIMESTAMP: &str = "google.protobuf.Timestamp";
pub const NANO_TIME: &str = "io.debezium.time.NanoTime";
pub const NANO_TIMESTAMP: &str = "io.debezium.time.NanoTimestamp";

/// A repeated field cannot be null or hold a null, so a field beside it says where the nulls are.
#[derive(Clone, Copy)]
pub enum Companion {
    IsNull,
    NullIndexes,
}

impl Companion {
    const ALL: [Self; 2] = [Self::IsNull, Self::NullIndexes];

    pub fn name(self, field: &str) -> String {
        match self {
            Self::IsNull => format!("{field}_is_null"),
            Self::NullIndexes => format!("{field}_null_indexes"),
        }
    }

    /// The numbers are far above the others, so that those stay as Confluent's converter gives them.
    pub fn number(self, field: u32) -> u32 {
        field + if matches!(self, Self::IsNull) { 100_000 } else { 200_000 }
    }

    /// Returns the companion's number, if the field has it.
    pub fn of(self, field: &FieldDescriptor) -> Option<u32> {
        let companion = field.parent_message().get_field(self.number(field.number()))?;
        let has_type = match self {
            Self::IsNull => companion.kind() == Kind::Bool && !companion.is_list(),
            Self::NullIndexes => companion.kind() == Kind::Uint32 && companion.is_list(),
        };
        (field.is_list() && has_type && companion.name() == self.name(field.name())).then(|| companion.number())
    }
}

/// Returns a message's fields, without their companions.
pub fn own_fields(message: &MessageDescriptor) -> Vec<FieldDescriptor> {
    let fields = Vec::from_iter(message.fields());
    let companions = fields.iter().flat_map(|field| Companion::ALL.map(|companion| companion.of(field))).flatten();
    let companions = std::collections::BTreeSet::from_iter(companions);
    let mut own = Vec::from_iter(fields.into_iter().filter(|field| !companions.contains(&field.number())));
    // The path ends in the field's place in its message.
    own.sort_by_key(|field| field.path().last().copied());
    own
}
