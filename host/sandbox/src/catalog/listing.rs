//! Reads the list of plugins that the Rust SDK writes into a component, which takes no compilation.

use ferrule_model::plugin::{LISTING_SECTION, PluginKind};
use wasmtime::wasmparser::BinaryReader;

const PREAMBLE_BYTES: usize = 8;
const CUSTOM_SECTION: u8 = 0;
const CORE_MODULE_SECTION: u8 = 1;

pub struct ListedPlugin<'a> {
    pub kind: PluginKind,
    pub version: &'a str,
    pub class: &'a str,
}

pub fn read(component: &[u8]) -> impl Iterator<Item = ListedPlugin<'_>> {
    let listing = sections(component, CORE_MODULE_SECTION)
        .flat_map(|module| sections(module, CUSTOM_SECTION))
        .find_map(listing_text);
    listing.unwrap_or_default().lines().filter_map(parse_line)
}

/// Reads only the sections' headers. wasmparser's `Parser` visits every function, which would page in the code of
/// all bundled plugins at each start.
fn sections(wasm: &[u8], wanted_id: u8) -> impl Iterator<Item = &[u8]> {
    let mut reader = BinaryReader::new(wasm.get(PREAMBLE_BYTES..).unwrap_or_default(), 0);
    let all = std::iter::from_fn(move || {
        let id = reader.read_u8().ok()?;
        let len = reader.read_var_u32().ok()?;
        Some((id, reader.read_bytes(len as usize).ok()?))
    });
    all.filter(move |(id, _)| *id == wanted_id).map(|(_, content)| content)
}

fn listing_text(custom_section: &[u8]) -> Option<&str> {
    let mut reader = BinaryReader::new(custom_section, 0);
    if reader.read_string().ok()? != LISTING_SECTION {
        return None;
    }
    str::from_utf8(&custom_section[reader.current_position()..]).ok()
}

fn parse_line(line: &str) -> Option<ListedPlugin<'_>> {
    let [kind, version, class] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
    let kind = PluginKind::ALL.into_iter().find(|known| known.name() == kind)?;
    Some(ListedPlugin { kind, version, class })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listing_is_found_in_any_core_module() {
        let component = wat::parse_str(
            r#"(component
                (core module (@custom "other" "sink\t0\twrong\n"))
                (core module (func) (@custom "ferrule:plugins" "source\t1.0\ta.A\nsink\t2\tb.B\n")))"#,
        );
        let component = component.unwrap();
        let listed: Vec<_> = read(&component).map(|plugin| (plugin.kind, plugin.version, plugin.class)).collect();
        assert_eq!(listed, [(PluginKind::Source, "1.0", "a.A"), (PluginKind::Sink, "2", "b.B")]);
    }
}
