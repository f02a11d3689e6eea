//! Avro's container files, which hold the S3 sink's records and Iceberg's manifests.

use std::io::{Read, Write};

use ferrule_avro::schema::{self, AvroSchemaRef};
use ferrule_avro::{Decoder, MappingOptions};
use ferrule_sdk::model::Alterations;
use ferrule_sdk::prelude::*;
use ferrule_sdk::zstd;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::io::random_bytes;
use crate::io::spool::{Spool, from_io};

const MAGIC: &[u8] = b"Obj\x01";
const BLOCK_BYTES: usize = 256 << 10;
const MAX_BLOCK_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    pub const NAMES: [&str; 4] = ["null", "deflate", "snappy", "zstandard"];

    pub fn named(name: &str) -> Option<Self> {
        Some(
            [Self::Null, Self::Deflate, Self::Snappy, Self::Zstandard]
                [Self::NAMES.iter().position(|own| *own == name)?],
        )
    }

    fn compress(self, data: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Null => Ok(data.into()),
            Self::Deflate => {
                let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(data).and_then(|()| encoder.finish()).map_err(from_io)
            }
            Self::Snappy => {
                let mut compressed = snap::raw::Encoder::new().compress_vec(data).map_err(Error::fatal)?;
                compressed.extend(crc32fast::hash(data).to_be_bytes());
                Ok(compressed)
            }
            Self::Zstandard => Ok(zstd::compress(data, 3)?),
        }
    }

    fn decompress(self, data: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Null => Some(data.into()),
            Self::Deflate => {
                let mut plain = Vec::new();
                DeflateDecoder::new(data).take(MAX_BLOCK_BYTES as u64).read_to_end(&mut plain).ok()?;
                Some(plain)
            }
            Self::Snappy => {
                let (compressed, checksum) = data.split_last_chunk()?;
                snap::raw::decompress_len(compressed).ok().filter(|len| *len <= MAX_BLOCK_BYTES)?;
                let plain = snap::raw::Decoder::new().decompress_vec(compressed).ok()?;
                (crc32fast::hash(&plain).to_be_bytes() == *checksum).then_some(plain)
            }
            Self::Zstandard => zstd::decompress(data).ok(),
        }
    }
}

pub fn put_long(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

pub fn take_long(input: &mut &[u8]) -> Option<i64> {
    let len = input.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    let zigzag = input.split_off(..len)?.iter().rev().fold(0, |number: u64, byte| number << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len: usize = take_long(input)?.try_into().ok()?;
    input.split_off(..len)
}

pub struct AvroWriter {
    out: Spool,
    codec: Codec,
    marker: [u8; 16],
    block: Vec<u8>,
    count: i64,
}

impl AvroWriter {
    pub fn new(schema: &str, codec: Codec, metadata: &[(&str, String)]) -> Result<Self> {
        let own = [("avro.schema", schema.into()), ("avro.codec", Codec::NAMES[codec as usize].into())];
        let mut header = MAGIC.to_vec();
        put_long(&mut header, (own.len() + metadata.len()) as i64);
        for (name, value) in own.iter().chain(metadata) {
            put_bytes(&mut header, name.as_bytes());
            put_bytes(&mut header, value.as_bytes());
        }
        put_long(&mut header, 0);
        let marker = random_bytes();
        header.extend(marker);
        Ok(Self { out: Spool::of(&header)?, codec, marker, block: Vec::new(), count: 0 })
    }

    /// Returns whether the record has filled a block.
    pub fn push(&mut self, encoded: &[u8]) -> Result<bool> {
        self.block.extend_from_slice(encoded);
        self.count += 1;
        if self.block.len() >= BLOCK_BYTES { self.write_block().map(|()| true) } else { Ok(false) }
    }

    fn write_block(&mut self) -> Result<()> {
        let mut framed = Vec::new();
        put_long(&mut framed, std::mem::take(&mut self.count));
        put_bytes(&mut framed, &self.codec.compress(&self.block)?);
        framed.extend(self.marker);
        self.block.clear();
        self.out.append(&framed)
    }

    /// The spool is sealed.
    pub fn finish(mut self) -> Result<Spool> {
        if self.count > 0 {
            self.write_block()?;
        }
        self.out.seal()?;
        Ok(self.out)
    }
}

fn read_header(input: &mut &[u8]) -> Option<(AvroSchemaRef, Codec)> {
    *input = input.strip_prefix(MAGIC)?;
    let mut avro = None;
    let mut codec = Codec::Null;
    loop {
        let count = take_long(input)?;
        if count == 0 {
            return Some((avro?, codec));
        }
        if count < 0 {
            take_long(input)?;
        }
        for _ in 0..count.unsigned_abs() {
            match (take_bytes(input)?, String::from_utf8_lossy(take_bytes(input)?)) {
                (b"avro.schema", text) => avro = schema::parse(&[text.into()]).ok(),
                (b"avro.codec", name) => codec = Codec::named(&name)?,
                _ => {}
            }
        }
    }
}

/// Passes on each record of a file. `name` names the file in an error.
pub fn read_records(mut input: &[u8], name: &str, mut take: impl FnMut(Datum<'_>) -> Result<()>) -> Result<()> {
    let damaged = || Error::fatal(format!("{name} is not a valid Avro file"));
    let (avro, codec) = read_header(&mut input).ok_or_else(damaged)?;
    let options = MappingOptions::DEFAULT;
    let schema = SchemaRef::new(options.connect_schema(&avro, None).map_err(|_| damaged())?);
    let marker = input.split_off(..16).ok_or_else(damaged)?;
    let mut packed = Vec::new();
    while !input.is_empty() {
        let count = take_long(&mut input).ok_or_else(damaged)?;
        let block = take_bytes(&mut input).and_then(|block| codec.decompress(block)).ok_or_else(damaged)?;
        input = input.strip_prefix(marker).filter(|_| count <= block.len() as i64).ok_or_else(damaged)?;
        let mut rest = &block[..];
        for _ in 0..count {
            packed.clear();
            let mut alterations = Alterations::ALLOWED;
            let mut decoder = Decoder { input: rest, out: &mut packed, options, alterations: &mut alterations };
            decoder.value(&avro).map_err(|_| damaged())?;
            rest = &rest[rest.len() - decoder.input.len()..];
            take(Datum::msgpack(&packed).with_schema(&schema))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_back_its_records_and_damage_causes_no_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for codec in [Codec::Null, Codec::Deflate, Codec::Snappy] {
            let numbers = [0, -1, i64::MIN, i64::MAX, random.i64(..)];
            let mut writer = AvroWriter::new(r#""long""#, codec, &[("about", "a test".into())]).unwrap();
            for number in numbers {
                let mut encoded = Vec::new();
                put_long(&mut encoded, number);
                writer.push(&encoded).unwrap();
            }
            let file = writer.finish().unwrap().read(0, 1000).unwrap();
            let mut values = Vec::new();
            read_records(&file, "it", |record| {
                values.push(record.to_value()?);
                Ok(())
            })
            .unwrap();
            assert_eq!(values, numbers.map(Value::Int64));
            assert!(read_records(&file[..file.len() - 1], "it", |_| Ok(())).is_err());
            for _ in 0..2000 {
                let mut damaged = file.clone();
                damaged[random.usize(..file.len())] = random.u8(..);
                let _ = read_records(&damaged, "it", |_| Ok(()));
            }
        }
    }
}
