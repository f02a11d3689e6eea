//! Reads Extended JSON in all its versions, and the shell's syntax as far as configs use it.
//!
//! An error names a position, and never quotes the text, which may be a record.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_model::DataError;

use crate::{Bson, Document, Item, Raw, Result, deeper};

const UUID: u8 = 4;

pub fn parse_value(text: &str) -> Result<Bson> {
    let mut parser = Parser { text, rest: text };
    let value = parser.value(0)?;
    if parser.peek().is_some() { Err(parser.unexpected()) } else { Ok(value) }
}

pub fn parse_document(text: &str) -> Result<Document> {
    match parse_value(text)? {
        Bson::Document(document) => Ok(document),
        _ => Err(DataError::new("the JSON is not a document")),
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn unexpected(&self) -> DataError {
        DataError::new(format!("the JSON cannot be read at byte {}", self.text.len() - self.rest.len()))
    }

    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    fn take(&mut self, wanted: char) -> bool {
        let is_next = self.peek() == Some(wanted);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    fn word(&mut self) -> &'a str {
        self.peek();
        let end = self.rest.find(|next: char| !next.is_alphanumeric() && !"$_+-.".contains(next));
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        word
    }

    /// Reads items that are separated by commas, up to `end`.
    fn list<T, C: FromIterator<T>>(&mut self, end: char, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<C> {
        let mut is_separated = true;
        let next = || {
            if self.take(end) {
                return None;
            }
            let read = if is_separated { item(self) } else { Err(self.unexpected()) };
            is_separated = self.take(',');
            Some(read)
        };
        std::iter::from_fn(next).collect()
    }

    fn value(&mut self, depth: usize) -> Result<Bson> {
        if self.take('{') {
            let document: Document = self.list('}', |parser| parser.field(deeper(depth)?))?;
            return unwrap(document).ok_or_else(|| self.unexpected());
        }
        if self.take('[') {
            return self.list(']', |parser| parser.value(deeper(depth)?));
        }
        match self.peek() {
            Some(quote @ ('"' | '\'')) => Ok(self.string(quote)?.as_str().into()),
            Some('/') => self.regex(),
            _ => self.literal(depth),
        }
    }

    fn field(&mut self, depth: usize) -> Result<(String, Bson)> {
        let name = match self.peek() {
            Some(quote @ ('"' | '\'')) => self.string(quote)?,
            _ => Some(self.word()).filter(|word| !word.is_empty()).ok_or_else(|| self.unexpected())?.into(),
        };
        if self.take(':') { Ok((name, self.value(depth)?)) } else { Err(self.unexpected()) }
    }

    fn string(&mut self, quote: char) -> Result<String> {
        self.rest = &self.rest[1..];
        let mut string = String::new();
        loop {
            let end = self.rest.find([quote, '\\']).ok_or_else(|| self.unexpected())?;
            string.push_str(&self.rest[..end]);
            self.rest = &self.rest[end..];
            if self.take(quote) {
                return Ok(string);
            }
            string.push(self.escape().ok_or_else(|| self.unexpected())?);
        }
    }

    fn escape(&mut self) -> Option<char> {
        let character = match *self.rest.as_bytes().get(1)? {
            b'u' => {
                let first = self.utf16_unit()?;
                let units = [first].into_iter().chain(std::iter::from_fn(|| self.utf16_unit()));
                return char::decode_utf16(units).next()?.ok();
            }
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            same @ (b'"' | b'\'' | b'\\' | b'/') => same.into(),
            _ => return None,
        };
        self.rest = &self.rest[2..];
        Some(character)
    }

    fn utf16_unit(&mut self) -> Option<u16> {
        let (digits, rest) = self.rest.strip_prefix("\\u")?.split_at_checked(4)?;
        self.rest = rest;
        u16::from_str_radix(digits, 16).ok()
    }

    fn regex(&mut self) -> Result<Bson> {
        let mut is_escaped = false;
        let ends = |character| {
            let was_escaped = is_escaped;
            is_escaped = character == '\\' && !was_escaped;
            character == '/' && !was_escaped
        };
        let (pattern, rest) = self.rest[1..].split_once(ends).ok_or_else(|| self.unexpected())?;
        self.rest = rest;
        Bson::read(Item::Regex { pattern: pattern.as_bytes(), options: self.word().as_bytes() })
    }

    fn literal(&mut self, depth: usize) -> Result<Bson> {
        let mut word = self.word();
        if word == "new" {
            word = self.word();
        }
        let value = match word {
            "null" => Some(Bson::NULL),
            "true" => Some(true.into()),
            "false" => Some(false.into()),
            _ if self.take('(') => {
                let arguments: Vec<Bson> = self.list(')', |parser| parser.value(deeper(depth)?))?;
                constructed(word, &arguments)
            }
            _ => number(word),
        };
        value.ok_or_else(|| self.unexpected())
    }
}

/// A whole number beyond 64 bits is refused, since a double would round it.
fn number(word: &str) -> Option<Bson> {
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    if unsigned.bytes().all(|digit| digit.is_ascii_digit()) {
        let number: i64 = word.parse().ok()?;
        return Some(i32::try_from(number).map_or(number.into(), Into::into));
    }
    let is_number =
        unsigned.starts_with(|first: char| first.is_ascii_digit()) || matches!(unsigned, "NaN" | "Infinity");
    word.parse::<f64>().ok().filter(|_| is_number).map(Into::into)
}

fn constructed(name: &str, arguments: &[Bson]) -> Option<Bson> {
    let wrapper = match name {
        "ObjectId" => "$oid",
        "ISODate" | "Date" => "$date",
        "NumberLong" => "$numberLong",
        "NumberInt" => "$numberInt",
        "NumberDecimal" => "$numberDecimal",
        "UUID" => "$uuid",
        _ => return None,
    };
    let [argument] = arguments else { return None };
    unwrap(Document::of(wrapper, argument.clone()))
}

fn integer(value: &Bson) -> Option<i64> {
    let item = value.item()?;
    item.integer().or_else(|| item.text()?.parse().ok())
}

fn object_id(value: &Bson) -> Option<[u8; 12]> {
    match value.item()? {
        Item::ObjectId(id) => Some(id),
        other => hex::decode(other.text()?).ok()?.try_into().ok(),
    }
}

fn date(value: &Bson) -> Option<i64> {
    let item = value.item()?;
    let Some(text) = item.text() else { return item.integer() };
    let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
    let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = pieces.to_numeric_offset().unwrap_or(jiff::tz::Offset::UTC);
    let since_1970 = time.duration_since(jiff::civil::date(1970, 1, 1).into());
    i64::try_from(since_1970.as_millis()).ok().map(|millis| millis - 1000 * i64::from(offset.seconds()))
}

fn binary(base64: Option<&str>, subtype: Option<&str>) -> Option<Bson> {
    Some(Bson::binary(u8::from_str_radix(subtype?, 16).ok()?, &BASE64_STANDARD.decode(base64?).ok()?))
}

/// Gives the value that a document such as `{"$oid": …}` stands for, or else the document. `None` says that it is malformed.
fn unwrap(document: Document) -> Option<Bson> {
    let Some((name, value)) = document.first().filter(|(name, _)| name.starts_with('$')) else {
        return Some(document.into());
    };
    let text = document.text(name);
    let inner = |name| value.as_document()?.text(name);
    let scope;
    let item = match (name.as_str(), document.len()) {
        ("$oid", 1) => Item::ObjectId(object_id(value)?),
        ("$numberInt", 1) => Item::Int32(integer(value)?.try_into().ok()?),
        ("$numberLong", 1) => Item::Int64(integer(value)?),
        ("$numberDouble", 1) => Item::Double(text?.parse().ok()?),
        ("$numberDecimal", 1) => Item::Decimal(text?.parse().ok()?),
        ("$date", 1) => Item::DateTime(date(value)?),
        ("$binary", 1) => return binary(inner("base64"), inner("subType")),
        ("$binary" | "$type", 2) if document.contains_key("$binary") => {
            return binary(document.text("$binary"), document.text("$type"));
        }
        ("$uuid", 1) => {
            return Some(Bson::binary(UUID, &hex::decode(text?.replace('-', "")).ok().filter(|id| id.len() == 16)?));
        }
        ("$regularExpression", 1) => {
            Item::Regex { pattern: inner("pattern")?.as_bytes(), options: inner("options")?.as_bytes() }
        }
        ("$regex" | "$options", 2)
            if let Some((pattern, options)) = document.text("$regex").zip(document.text("$options")) =>
        {
            Item::Regex { pattern: pattern.as_bytes(), options: options.as_bytes() }
        }
        ("$timestamp", 1) => {
            let half = |name| u32::try_from(integer(value.as_document()?.get(name)?)?).ok().map(u64::from);
            Item::Timestamp(half("t")? << 32 | half("i")?)
        }
        ("$dbPointer", 1) => {
            Item::DbPointer { namespace: inner("$ref")?.as_bytes(), id: object_id(value.as_document()?.get("$id")?)? }
        }
        ("$code", 1) => Item::Code(text?.as_bytes()),
        ("$code", 2) => {
            scope = document.get("$scope")?.as_document()?.to_bytes().ok()?;
            Item::CodeWithScope { code: text?.as_bytes(), scope: Raw::new(&scope).ok()? }
        }
        ("$symbol", 1) => Item::Symbol(text?.as_bytes()),
        ("$undefined", 1) => Item::Undefined,
        ("$minKey", 1) => Item::MinKey,
        ("$maxKey", 1) => Item::MaxKey,
        _ => return Some(document.into()),
    };
    Bson::read(item).ok()
}
