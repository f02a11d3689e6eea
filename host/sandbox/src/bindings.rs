//! The Rust types and traits that wasmtime generates from `wit/`.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "bundle",
    imports: {
        "ferrule:plugin/runtime.wait": async,
        "ferrule:plugin/files": async | trappable,
        "ferrule:plugin/console": async,
        "ferrule:plugin/tcp": async | trappable,
        "ferrule:plugin/http": async,
        "ferrule:plugin/scratch": async | trappable,
        "ferrule:plugin/requests.start": async | trappable,
        "ferrule:plugin/requests.take": async,
        "ferrule:plugin/sink-control.request-restart": trappable,
        "ferrule:plugin/aws": async,
        "ferrule:plugin/zstd": async,
        "ferrule:plugin/dns": async,
        "ferrule:plugin/kafka": async | trappable,
        "ferrule:plugin/odbc": async | trappable,
        "ferrule:plugin/positions": async,
        "ferrule:plugin/schema-registry": async,
        "ferrule:plugin/readers.take": async | trappable,
        "ferrule:plugin/readers.close": async,
    },
    exports: { default: async },
    with: {
        "ferrule:plugin/files.file": crate::resources::SharedFile,
        "ferrule:plugin/kafka.cluster": crate::resources::Cluster,
        "ferrule:plugin/odbc.session": ferrule_odbc::Session,
        "ferrule:plugin/scratch.scratch-file": crate::resources::ScratchFile,
        "ferrule:plugin/tcp.connection": crate::resources::Connection,
    },
});

pub use self::exports::ferrule::plugin as guest;
pub use self::ferrule::plugin as host;

ferrule_model::mirror_contract!(host, guest);

/// Converts a list between the model's types and the generated ones.
pub fn convert_all<A: Into<B>, B>(items: impl IntoIterator<Item = A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}
