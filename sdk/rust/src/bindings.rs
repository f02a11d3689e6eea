//! The generated bindings of `wit/`.
//!
//! A component must implement every export of the worlds that it names. So each kind of plugin has a world of its
//! own here, and `export!` names only those that it needs.

/// All imports, and the exports that every plugin has. The linker drops the imports that a plugin does not call.
pub mod common {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "
            package ferrule:sdk;
            world common {
                include ferrule:plugin/host@0.1.0;
                import ferrule:plugin/aws@0.1.0;
                import ferrule:plugin/deliveries@0.1.0;
                import ferrule:plugin/dns@0.1.0;
                import ferrule:plugin/gauges@0.1.0;
                import ferrule:plugin/kafka@0.1.0;
                import ferrule:plugin/positions@0.1.0;
                import ferrule:plugin/readers@0.1.0;
                import ferrule:plugin/records@0.1.0;
                import ferrule:plugin/requests@0.1.0;
                import ferrule:plugin/row-keys@0.1.0;
                import ferrule:plugin/schema-registry@0.1.0;
                import ferrule:plugin/scratch@0.1.0;
                import ferrule:plugin/sink-control@0.1.0;
                import ferrule:plugin/subscription@0.1.0;
                import ferrule:plugin/zstd@0.1.0;
                export ferrule:plugin/plugin@0.1.0;
                export ferrule:plugin/advice@0.1.0;
                export ferrule:plugin/handover@0.1.0;
                export ferrule:plugin/leftovers@0.1.0;
            }",
        world: "ferrule:sdk/common",
        generate_all,
        generate_unused_types: true,
        pub_export_macro: true,
        export_macro_name: "export_world",
    });
}

macro_rules! world_of_kind {
    ($module:ident, $world:literal, $wit:literal $(, $($shared:tt)+)?) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../wit",
                inline: $wit,
                world: $world,
                with: {
                    "ferrule:plugin/types@0.1.0": crate::bindings::imports::types,
                    "ferrule:plugin/records@0.1.0": crate::bindings::imports::records,
                    $($($shared)+)?
                },
                generate_all,
                pub_export_macro: true,
                export_macro_name: "export_world",
            });
        }
    };
}

world_of_kind!(
    source,
    "ferrule:sdk/sources",
    "package ferrule:sdk;
    world sources {
        export ferrule:plugin/source@0.1.0;
        export ferrule:plugin/reader@0.1.0;
        export ferrule:plugin/row-reader@0.1.0;
        export ferrule:plugin/signals@0.1.0;
        export ferrule:plugin/transactions@0.1.0;
    }",
    "ferrule:plugin/row-keys@0.1.0": crate::bindings::imports::row_keys
);

world_of_kind!(
    sink,
    "ferrule:sdk/sinks",
    "package ferrule:sdk;
    world sinks {
        export ferrule:plugin/sink@0.1.0;
        export ferrule:plugin/row-checker@0.1.0;
    }",
    "ferrule:plugin/row-keys@0.1.0": crate::bindings::imports::row_keys
);

world_of_kind!(
    transform,
    "ferrule:sdk/transforms",
    "package ferrule:sdk;
    world transforms {
        export ferrule:plugin/transform@0.1.0;
        export ferrule:plugin/side-input@0.1.0;
    }"
);

world_of_kind!(
    converter,
    "ferrule:sdk/converters",
    "package ferrule:sdk;
    world converters {
        export ferrule:plugin/converter@0.1.0;
    }",
    "ferrule:plugin/config@0.1.0": crate::bindings::imports::config
);

pub use common::ferrule::plugin as imports;

pub mod exports {
    pub use super::common::exports::ferrule::plugin::*;
    pub use super::converter::exports::ferrule::plugin::*;
    pub use super::sink::exports::ferrule::plugin::*;
    pub use super::source::exports::ferrule::plugin::*;
    pub use super::transform::exports::ferrule::plugin::*;
}

ferrule_model::mirror_contract!(imports, exports);
