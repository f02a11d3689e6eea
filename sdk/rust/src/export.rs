//! The [`export!`](crate::export!) macro, and the list of plugins that it writes into the component.

use ferrule_model::plugin::PluginKind;

use crate::{Converter, Sink, Source, Transform};

/// Makes the crate a component that holds these plugins: `export!(source MySource, sink MySink);`
///
/// The component exports the interfaces of only those kinds of plugin that are named.
#[macro_export]
macro_rules! export {
    ($($kind:ident $plugin:ty),+ $(,)?) => {
        const _: () = {
            const LISTING: &[$crate::export::Line] = &[$($crate::export::$kind::<$plugin>()),+];

            #[used]
            #[cfg_attr(target_arch = "wasm32", unsafe(link_section = "ferrule:plugins"))]
            static SECTION: [u8; $crate::export::listing_len(LISTING)] = $crate::export::listing_text(LISTING);

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                struct Exported;

                impl $crate::guest::Plugins for Exported {
                    const ENTRIES: &[$crate::guest::Entry] = &[$($crate::guest::$kind::<$plugin>()),+];
                }

                type Component = $crate::guest::Component<Exported>;
                $crate::export_if_named!(@export Component common);
                $crate::export_if_named!(Component source in $($kind)+);
                $crate::export_if_named!(Component sink in $($kind)+);
                $crate::export_if_named!(Component transform in $($kind)+);
                $crate::export_if_named!(Component converter in $($kind)+);
            };
        };
    };
}

/// Exports a kind's world if the list names that kind, and only once however often it does.
#[doc(hidden)]
#[macro_export]
macro_rules! export_if_named {
    (@export $component:ident $world:ident) => {
        $crate::bindings::$world::export_world!($component with_types_in $crate::bindings::$world);
    };
    ($component:ident source in source $($rest:ident)*) => { $crate::export_if_named!(@export $component source); };
    ($component:ident sink in sink $($rest:ident)*) => { $crate::export_if_named!(@export $component sink); };
    ($component:ident transform in transform $($rest:ident)*) => {
        $crate::export_if_named!(@export $component transform);
    };
    ($component:ident converter in converter $($rest:ident)*) => {
        $crate::export_if_named!(@export $component converter);
    };
    ($component:ident $kind:ident in $other:ident $($rest:ident)*) => {
        $crate::export_if_named!($component $kind in $($rest)*);
    };
    ($component:ident $kind:ident in) => {};
}

/// The pieces of one line of [`ferrule_model::plugin::LISTING_SECTION`].
pub type Line = [&'static str; 6];

const fn line(kind: PluginKind, version: &'static str, class: &'static str) -> Line {
    [kind.name(), "\t", version, "\t", class, "\n"]
}

pub const fn source<S: Source>() -> Line {
    line(PluginKind::Source, S::VERSION, S::CLASS)
}

pub const fn sink<S: Sink>() -> Line {
    line(PluginKind::Sink, S::VERSION, S::CLASS)
}

pub const fn transform<T: Transform>() -> Line {
    line(PluginKind::Transform, T::VERSION, T::CLASS)
}

pub const fn converter<C: Converter>() -> Line {
    line(PluginKind::Converter, C::VERSION, C::CLASS)
}

pub const fn listing_len(lines: &[Line]) -> usize {
    let mut pieces = lines.as_flattened();
    let mut len = 0;
    while let [piece, rest @ ..] = pieces {
        len += piece.len();
        pieces = rest;
    }
    len
}

pub const fn listing_text<const LEN: usize>(lines: &[Line]) -> [u8; LEN] {
    let mut pieces = lines.as_flattened();
    let mut text = [0; LEN];
    let mut unwritten = text.as_mut_slice();
    while let [piece, rest @ ..] = pieces {
        let (target, after) = unwritten.split_at_mut(piece.len());
        target.copy_from_slice(piece.as_bytes());
        unwritten = after;
        pieces = rest;
    }
    text
}
