use std::ops::Range;

use fastrand::Rng;
use ferrule_sdk::model::msgpack::Item;

use super::*;
use crate::io::jobs::block_on;
use crate::io::spool::Spool;
use crate::rows::columns::{Column, ColumnType};
use crate::rows::{NULL, cells, put, put_array, put_decimal};

impl RangeSource for &Spool {
    fn name(&self) -> &str {
        "it"
    }

    fn size(&self) -> u64 {
        self.len()
    }

    async fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        Spool::read(self, range.start, (range.end - range.start) as usize)
    }
}

fn random_column(random: &mut Rng, name: &str, depth: u32, last_id: &mut i32) -> Column {
    *last_id += 1;
    let id = *last_id;
    let kind = random.u32(..if depth < 3 { 16 } else { 10 });
    let is_required = name == "key" || random.bool();
    let precision = [5, 12, 38][random.usize(..3)];
    let mut child = |name: &str| random_column(random, name, depth + 1, last_id);
    let ty = match kind {
        0 => ColumnType::Boolean,
        1 => ColumnType::Int,
        2 => ColumnType::Timestamp { has_zone: true },
        3 => ColumnType::Float,
        4 => ColumnType::Double,
        5 | 6 => ColumnType::Decimal { precision, scale: 2 },
        7 => ColumnType::Uuid,
        8 | 9 => ColumnType::Binary,
        10 | 11 => ColumnType::Struct(vec![child("a"), child("b")]),
        12 | 13 => ColumnType::List(child("element").into()),
        _ => ColumnType::Map([child("key"), child("value")].into()),
    };
    Column::new(name, is_required, ty).with_id(id)
}

fn put_random(random: &mut Rng, column: &Column, out: &mut Vec<u8>) {
    let len = random.usize(..3);
    match &column.ty {
        _ if !column.is_required && random.u8(..4) == 0 => put(out, Item::Null),
        ColumnType::Boolean => put(out, Item::Boolean(random.bool())),
        ColumnType::Int => put(out, Item::Int32(random.i32(..))),
        ColumnType::Timestamp { .. } => put(out, Item::Int64(random.i64(..))),
        ColumnType::Float => put(out, Item::Float32(random.f32())),
        ColumnType::Double => put(out, Item::Float64(random.f64())),
        ColumnType::Decimal { precision, .. } => {
            put_decimal(out, random.i128(..) % 10_i128.pow(random.u32(..=*precision)))
        }
        ColumnType::Uuid => put(out, Item::Bytes(&random.u128(..).to_be_bytes())),
        ColumnType::Struct(fields) => {
            put_array(out, fields.len());
            fields.iter().for_each(|field| put_random(random, field, out));
        }
        ColumnType::List(_) | ColumnType::Map(_) => {
            let is_map = column.ty.children().len() == 2;
            put(
                out,
                if is_map { Item::Map { len, keys: None, values: None } } else { Item::Array { len, items: None } },
            );
            (0..len).flat_map(|_| column.ty.children()).for_each(|child| put_random(random, child, out));
        }
        _ => put(out, Item::Bytes(&vec![random.u8(..); len])),
    }
}

async fn write_and_read(
    columns: &[Column],
    rows: &[Vec<u8>],
    compression: Compression,
    seed: u64,
) -> Result<ParquetFile> {
    let mut writer = ParquetWriter::new(columns, compression)?;
    for row in rows {
        writer.push(row).await?;
    }
    let file = writer.finish().await?;
    let mut reader = ParquetReader::open(&file.content, columns).await?;
    for (position, row) in (0..).zip(rows) {
        assert_eq!(reader.next_row().await?, Some((position, &row[..])), "seed {seed}");
    }
    assert_eq!(reader.next_row().await?, None);
    drop(reader);
    Ok(file)
}

#[test]
fn random_rows_are_read_back_in_order_by_position_and_by_column() {
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let mut last_id = 0;
        let columns = ["a", "b", "c"].map(|name| random_column(&mut random, name, 0, &mut last_id));
        let whole = Column::new("row", true, ColumnType::Struct(columns.to_vec()));
        let mut rows = vec![Vec::new(); random.usize(1..2500)];
        rows.iter_mut().for_each(|row| put_random(&mut random, &whole, row));
        let compression = [Compression::None, Compression::Snappy, Compression::Lz4][seed as usize % 3];
        let check = async {
            let file = write_and_read(&columns, &rows, compression, seed).await?;
            let projection = [Column::new("new", false, ColumnType::Int).with_id(9999), columns[2].clone()];
            let mut reader = ParquetReader::open(&file.content, &projection).await?;
            for position in (0..rows.len()).step_by(1100) {
                let row = reader.row_at(position as u64).await?.unwrap();
                assert_eq!(cells(row)?, [NULL, cells(&rows[position])?[2]], "seed {seed}");
            }
            Ok(())
        };
        block_on(check).unwrap();
    }
}

#[test]
fn distinct_strings_are_read_back_across_pages() {
    for seed in 0..4 {
        let mut random = Rng::with_seed(seed);
        let columns = [Column::new("text", seed == 0, ColumnType::String).with_id(1)];
        let mut rows = vec![Vec::new(); 50_000];
        for row in &mut rows {
            let text = Vec::from_iter((0..random.usize(..30 * (1 + seed as usize))).map(|_| random.u8(b'a'..=b'z')));
            put_array(row, 1);
            put(row, if seed > 0 && random.u64(..4) < seed { Item::Null } else { Item::Bytes(&text) });
        }
        block_on(write_and_read(&columns, &rows, Compression::None, seed)).unwrap();
    }
}
