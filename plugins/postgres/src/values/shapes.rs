//! Parses the geometric types, and those of PostGIS.

use ferrule_lib_capture_relational::Cell;
use ferrule_sdk::model::msgpack::Item;

use super::{list, map, numbers, packed};

const POINT: u32 = 1;
const LINE_STRING: u32 = 2;
const POLYGON: u32 = 3;
const COLLECTION: u32 = 7;
const HAS_SRID: u32 = 0x2000_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Point,
    Box,
    Segment,
    Path,
    Polygon,
    Line,
    Circle,
    /// Extended well-known binary, in hexadecimal digits.
    Spatial,
}

/// Returns little-endian well-known binary. `head` is its type and its counts.
fn wkb(head: &[u32], coordinates: &[f64]) -> Vec<u8> {
    let head = head.iter().flat_map(|number| number.to_le_bytes());
    let coordinates = coordinates.iter().flat_map(|number| number.to_le_bytes());
    [1].into_iter().chain(head).chain(coordinates).collect()
}

fn geometry(wkb: &[u8], srid: Item<'_>, extensions: &[(&str, &str)]) -> Cell<'static> {
    let head =
        [list(3), Item::Bytes(wkb), srid, if extensions.is_empty() { Item::Null } else { map(extensions.len()) }];
    packed(head.into_iter().chain(extensions.iter().flat_map(|(key, value)| [Item::String(key), Item::String(value)])))
}

fn point(x: f64, y: f64, wkb: &[u8]) -> [Item<'_>; 5] {
    [list(4), Item::Float64(x), Item::Float64(y), Item::Bytes(wkb), Item::Null]
}

fn spatial(text: &str) -> Option<Cell<'static>> {
    let bytes = hex::decode(text).ok()?;
    let read = if *bytes.first()? == 1 { u32::from_le_bytes } else { u32::from_be_bytes };
    let number = |at: usize| bytes.get(at..)?.first_chunk().copied().map(read);
    let srid = if number(1)? & HAS_SRID == 0 { Item::Null } else { Item::Int32(number(5)? as i32) };
    Some(geometry(&bytes, srid, &[]))
}

impl Shape {
    pub(super) fn cell(self, text: &str) -> Option<Cell<'static>> {
        if self == Self::Spatial {
            return spatial(text);
        }
        let all: Vec<f64> = numbers(text)?;
        let float = |number: &f64| Item::Float64(*number);
        let line = |extensions| geometry(&wkb(&[LINE_STRING, all.len() as u32 / 2], &all), Item::Null, extensions);
        let ring = |corners: &[f64], name| {
            let closed = [corners, &corners[..2]].concat();
            geometry(&wkb(&[POLYGON, 1, closed.len() as u32 / 2], &closed), Item::Null, &[("type", name)])
        };
        Some(match (self, &all[..]) {
            (Self::Point, [x, y]) => packed(point(*x, *y, &wkb(&[POINT], &all))),
            (Self::Line, [a, b, c]) => packed([list(3), float(a), float(b), float(c)]),
            (Self::Circle, [x, y, radius]) => {
                packed([list(2)].into_iter().chain(point(*x, *y, &wkb(&[POINT], &all[..2]))).chain([float(radius)]))
            }
            (Self::Box, &[x1, y1, x2, y2]) => ring(&[x1, y1, x1, y2, x2, y2, x2, y1], "box"),
            (Self::Polygon, [_, _, ..]) => ring(&all, "polygon"),
            (Self::Segment, _) => line(&[("type", "lseg")]),
            (Self::Path, _) if text.starts_with('[') => line(&[("type", "path"), ("closed", "false")]),
            (Self::Path, _) => line(&[("type", "path"), ("closed", "true")]),
            _ => return None,
        })
    }

    pub fn zero(self) -> Cell<'static> {
        let origin = match self {
            Self::Point => self.cell("0,0"),
            Self::Line | Self::Circle => self.cell("0,0,0"),
            _ => None,
        };
        origin.unwrap_or_else(|| geometry(&wkb(&[COLLECTION, 0], &[]), Item::Null, &[]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_postgis_value_keeps_its_bytes_and_gives_its_srid() {
        for (text, srid) in [
            ("0101000020E6100000", Item::Int32(4326)),
            ("0020000001000010E6", Item::Int32(4326)),
            ("010700000000000000", Item::Null),
        ] {
            assert_eq!(spatial(text), Some(geometry(&hex::decode(text).unwrap(), srid, &[])));
        }
    }
}
