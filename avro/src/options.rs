//! The choices in translating schemas.

/// How Connect schemas and Avro schemas are translated into each other.
#[derive(Clone, Copy)]
pub struct MappingOptions {
    /// `connect.meta.data`.
    pub metadata: bool,
    /// `enhanced.avro.schema.support`.
    pub enhanced: bool,
    pub scrub_names: bool,
    pub ignore_defaults: bool,
    pub optional_map_keys: bool,
    pub flatten_singletons: bool,
}

impl MappingOptions {
    /// These are the defaults of the converter's keys.
    pub const DEFAULT: Self = Self {
        metadata: true,
        enhanced: false,
        scrub_names: false,
        ignore_defaults: true,
        optional_map_keys: false,
        flatten_singletons: true,
    };
}
