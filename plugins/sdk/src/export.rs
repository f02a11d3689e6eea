//! The [`export!`](crate::export!) macro, and the listing that it writes into the component.

use ferrule_model::plugin::PluginKind;

use crate::{Sink, Source, Transform};

/// Makes the crate a component that holds these plugins: `export!(source MySource, sink MySink);`
#[macro_export]
macro_rules! export {
    ($($kind:ident $plugin:ty),+ $(,)?) => {
        const _: () = {
            const LISTING: &[$crate::export::Listing] = &[$($crate::export::$kind::<$plugin>()),+];

            #[used]
            #[cfg_attr(target_arch = "wasm32", unsafe(link_section = "ferrule:plugins"))]
            static SECTION: [u8; $crate::export::render(LISTING, &mut [])] = {
                let mut text = [0; $crate::export::render(LISTING, &mut [])];
                $crate::export::render(LISTING, &mut text);
                text
            };

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                struct Exported;

                impl $crate::guest::Plugins for Exported {
                    const ENTRIES: &[$crate::guest::Entry] = &[$($crate::guest::$kind::<$plugin>()),+];
                }

                type Component = $crate::guest::Component<Exported>;
                $crate::guest::bindings::export_bundle!(Component with_types_in $crate::guest::bindings);
            };
        };
    };
}

/// Kind, version and class.
pub type Listing = [&'static str; 3];

pub const fn source<S: Source>() -> Listing {
    [PluginKind::Source.name(), S::VERSION, S::CLASS]
}

pub const fn sink<S: Sink>() -> Listing {
    [PluginKind::Sink.name(), S::VERSION, S::CLASS]
}

pub const fn transform<T: Transform>() -> Listing {
    [PluginKind::Transform.name(), T::VERSION, T::CLASS]
}

/// Writes the text of [`ferrule_model::plugin::LISTING_SECTION`] unless `out` is empty, and returns its length.
pub const fn render(listings: &[Listing], out: &mut [u8]) -> usize {
    let (mut len, mut part) = (0, 0);
    while part < listings.len() * 3 {
        let text = listings[part / 3][part % 3].as_bytes();
        if !out.is_empty() {
            let (target, after) = out.split_at_mut(len).1.split_at_mut(text.len());
            target.copy_from_slice(text);
            after[0] = if part % 3 == 2 { b'\n' } else { b'\t' };
        }
        len += text.len() + 1;
        part += 1;
    }
    len
}
