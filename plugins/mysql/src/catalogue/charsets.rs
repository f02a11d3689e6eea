//! Loads the server's character sets.
//!
//! For those that are not Unicode, the server is asked for its own mapping, so that the stream gives what a query
//! gives.

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_lib_sql::{Client, MySqlQuoting, Quoting};
use ferrule_sdk::prelude::*;

use crate::columns::definition::{Column, Family};
use crate::server::Server;
use crate::settings::Settings;
use crate::values::charset::Charset;

#[derive(Default)]
pub struct Charsets {
    loaded: HashMap<String, Rc<Charset>>,
    /// The name of each collation's character set, by the collation's id.
    names: HashMap<u16, String>,
}

impl Charsets {
    pub fn read_collations(&mut self, server: &mut Server) -> Result<()> {
        let rows = server.client.rows("SELECT id, character_set_name FROM information_schema.collations")?;
        self.names = rows.into_iter().filter_map(|[id, name]| Some((id.parse().ok()?, name))).collect();
        Ok(())
    }

    pub fn name(&self, collation: u16) -> Option<&str> {
        self.names.get(&collation).map(String::as_str)
    }

    /// Returns the column's character set, if a query would silently give a `?` for some of its codes.
    pub fn lossy(&mut self, settings: &Settings, column: &Column) -> Result<Option<Rc<Charset>>> {
        let is_text = matches!(column.family, Family::Char | Family::Text);
        // Each byte of latin1 is a character.
        let name = column.charset.as_deref().filter(|name| is_text && settings.is_strict && *name != "latin1");
        let Some(name) = name else { return Ok(None) };
        let charset = self.get(settings, name)?;
        Ok(matches!(*charset, Charset::Mapped { .. }).then_some(charset))
    }

    pub fn get(&mut self, settings: &Settings, name: &str) -> Result<Rc<Charset>> {
        Ok(Rc::new(match name {
            "utf8" | "utf8mb3" | "utf8mb4" | "binary" => Charset::Utf8,
            "ucs2" | "utf16" | "utf16le" => Charset::Utf16 { is_big_endian: name != "utf16le" },
            "utf32" => Charset::Utf32,
            _ => {
                if !self.loaded.contains_key(name) {
                    self.loaded
                        .insert(name.into(), load(&mut Server::connect(settings)?, name, settings.is_strict)?.into());
                }
                return Ok(self.loaded[name].clone());
            }
        }))
    }
}

fn load(server: &mut Server, name: &str, is_strict: bool) -> Result<Charset> {
    let quoted = MySqlQuoting.identifier(name);
    let longest: usize = server
        .client
        .value(&format!(
            "SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = {}",
            MySqlQuoting.literal(name)
        ))?
        .parse()
        .map_err(|_| Error::fatal(format!("the server has no character set {name}")))?;
    let bytes = |range: std::ops::Range<u32>| {
        range.map(|byte| format!("SELECT {byte} AS n")).collect::<Vec<_>>().join(" UNION ALL ")
    };
    // Each form of a character has a range for each of its bytes.
    let mut byte_ranges = vec![vec![0..256]];
    if longest >= 2 {
        byte_ranges.push(vec![0x81..0xff, 0x40..0xff]);
    }
    if longest == 3 {
        byte_ranges.push(vec![0x8f..0x90, 0xa1..0xff, 0xa1..0xff]);
    }
    if longest == 4 {
        byte_ranges.push(vec![0x81..0x85, 0x30..0x3a, 0x81..0xff, 0x30..0x3a]);
    }
    // In this mode, a sequence that is no character gives null.
    server.client.run("SET sql_mode = 'STRICT_ALL_TABLES'")?;
    let mut codes = HashMap::new();
    for ranges in byte_ranges {
        let code = (0..ranges.len()).fold("0".to_owned(), |code, at| format!("({code}) * 256 + byte{at}.n"));
        let tables: Vec<_> =
            ranges.into_iter().enumerate().map(|(at, range)| format!("({}) AS byte{at}", bytes(range))).collect();
        for [code, text] in server.client.rows(&format!(
            "SELECT {code}, CONVERT(CHAR({code} USING {quoted}) USING utf8mb4) FROM {}",
            tables.join(", ")
        ))? {
            // The server puts one of these for a code that Unicode has no character for.
            let is_replacement = (text == "?" && code != "63") || (text == "\u{fffd}" && name != "gb18030");
            codes.extend(code.parse().ok().zip(text.parse::<char>().ok()).filter(|_| !(is_replacement && is_strict)));
        }
    }
    let keeps_ascii = (0..0x80).all(|code| codes.get(&code) == char::from_u32(code).as_ref());
    Ok(Charset::Mapped { name: name.into(), codes, keeps_ascii })
}
