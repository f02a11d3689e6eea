//! A JSON parser that keeps numbers as they were written, and allocates nothing per value.
//!
//! It accepts what Connect's does and `serde_json` does not: leading zeros, numbers of any size,
//! half of a surrogate pair, and text after the first value.

use std::borrow::Cow;
use std::ops::Range;

use crate::bytes::strip_prefix;
use crate::msgpack::too_deep;
use crate::{DataError, MAX_DEPTH};

/// A schema takes two levels of JSON for each of its own.
const MAX_JSON_DEPTH: usize = 2 * MAX_DEPTH + 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    True,
    False,
    Integer,
    Fraction,
    String { escaped: bool },
    Array,
    Object,
}

#[derive(Clone, Copy, Debug)]
struct Token {
    kind: Kind,
    start: u32,
    end: u32,
    /// The index of the first token after this value and all that it holds.
    next: u32,
}

/// Parses one text after another, reusing its memory.
#[derive(Default)]
pub struct Document {
    tokens: Vec<Token>,
    /// The first token of each value that `parse_between` has parsed.
    value_tokens: Vec<u32>,
}

impl Document {
    /// Parses the first value of the text. Returns `None` if there is only white space.
    pub fn parse<'a>(&'a mut self, text: &'a str) -> Result<Option<Node<'a>>, DataError> {
        self.tokens.clear();
        let mut parser = Parser { bytes: text.as_bytes(), at: 0, tokens: &mut self.tokens };
        if parser.peek().is_none() {
            return Ok(None);
        }
        parser.value(0)?;
        Ok(Some(Node { text, tokens: &self.tokens, index: 0 }))
    }

    /// Parses a text that has one value after each prefix, at the depth given with it, and then `end`.
    /// Returns a function from a prefix's index to its value.
    #[inline]
    pub(super) fn parse_between<'a>(
        &'a mut self,
        text: &'a str,
        prefixes: &[(Box<[u8]>, usize)],
        end: &[u8],
    ) -> Option<impl Fn(usize) -> Node<'a> + use<'a>> {
        self.tokens.clear();
        self.value_tokens.clear();
        let mut parser = Parser { bytes: text.as_bytes(), at: 0, tokens: &mut self.tokens };
        for (prefix, depth) in prefixes {
            parser.skip(prefix)?;
            self.value_tokens.push(parser.tokens.len() as u32);
            parser.value(*depth).ok()?;
        }
        parser.skip(end)?;
        if parser.at != text.len() {
            return None;
        }
        let Self { tokens, value_tokens } = &*self;
        Some(move |number: usize| Node { text, tokens, index: value_tokens[number] as usize })
    }
}

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    tokens: &'a mut Vec<Token>,
}

impl Parser<'_> {
    /// Skips white space, and returns the next byte without taking it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.bytes.get(self.at) {
            self.at += 1;
        }
        self.bytes.get(self.at).copied()
    }

    #[inline(always)]
    fn skip(&mut self, literal: &[u8]) -> Option<()> {
        strip_prefix(&self.bytes[self.at..], literal)?;
        self.at += literal.len();
        Some(())
    }

    #[cold]
    fn expected(&self, what: &str) -> DataError {
        DataError::new(format!("not JSON: expected {what} at byte {}", self.at))
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Result<(), DataError> {
        let first = self.peek();
        let start = self.at as u32;
        let kind = match first {
            Some(b'"') => self.string()?,
            Some(b'-' | b'0'..=b'9') => self.number()?,
            Some(b'{') => return self.container(Kind::Object, b'}', depth),
            Some(b'[') => return self.container(Kind::Array, b']', depth),
            Some(b't') => self.word(b"true", Kind::True)?,
            Some(b'f') => self.word(b"false", Kind::False)?,
            Some(b'n') => self.word(b"null", Kind::Null)?,
            _ => return Err(self.expected("a value")),
        };
        // "12:30 started" is a line of text, not the number 12.
        let bare_number = depth == 0 && matches!(kind, Kind::Integer | Kind::Fraction);
        if bare_number && self.bytes.get(self.at).is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return Err(self.expected("the end of the number"));
        }
        self.push(kind, start);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, kind: Kind, start: u32) {
        self.tokens.push(Token { kind, start, end: self.at as u32, next: self.tokens.len() as u32 + 1 });
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8], kind: Kind) -> Result<Kind, DataError> {
        match self.bytes[self.at..].strip_prefix(word) {
            Some(rest) if !rest.first().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') => {
                self.at += word.len();
                Ok(kind)
            }
            _ => Err(self.expected("a value")),
        }
    }

    fn container(&mut self, kind: Kind, closing_bracket: u8, depth: usize) -> Result<(), DataError> {
        if depth >= MAX_JSON_DEPTH {
            return Err(too_deep());
        }
        let index = self.tokens.len();
        self.push(kind, self.at as u32);
        self.at += 1;
        if self.peek() != Some(closing_bracket) {
            loop {
                if kind == Kind::Object {
                    if self.peek() != Some(b'"') {
                        return Err(self.expected("a member name"));
                    }
                    let start = self.at as u32;
                    let kind = self.string()?;
                    self.push(kind, start);
                    if self.peek() != Some(b':') {
                        return Err(self.expected("':'"));
                    }
                    self.at += 1;
                }
                self.value(depth + 1)?;
                match self.peek() {
                    Some(b',') => self.at += 1,
                    Some(byte) if byte == closing_bracket => break,
                    _ => return Err(self.expected("',' or a closing bracket")),
                }
            }
        }
        self.at += 1;
        self.tokens[index].end = self.at as u32;
        self.tokens[index].next = self.tokens.len() as u32;
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Kind, DataError> {
        let mut escaped = false;
        self.at += 1;
        loop {
            self.at += plain_len(&self.bytes[self.at..]);
            match self.bytes[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => self.at += 6,
                _ => return Err(self.expected("a character, an escape or the closing quote")),
            }
            escaped = true;
        }
        self.at += 1;
        Ok(Kind::String { escaped })
    }

    #[inline(always)]
    fn number(&mut self) -> Result<Kind, DataError> {
        let mut kind = Kind::Integer;
        self.accept(b"-");
        self.digits()?;
        if self.accept(b".") {
            kind = Kind::Fraction;
            self.digits()?;
        }
        if self.accept(b"eE") {
            kind = Kind::Fraction;
            self.accept(b"+-");
            self.digits()?;
        }
        Ok(kind)
    }

    #[inline]
    fn accept(&mut self, any_of: &[u8]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), DataError> {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }
}

/// Counts the bytes before a quote, a backslash or a control character, looking at eight at a time.
#[inline]
fn plain_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // In the result, the lowest bit that is set belongs to the first byte that is less than `limit`.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES * 0x80);
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().copied().map(u64::from_le_bytes).enumerate() {
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = equal(b'"') | equal(b'\\') | below(word, 0x20);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

/// A value in a parsed [`Document`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    tokens: &'a [Token],
    index: usize,
}

impl<'a> Node<'a> {
    #[inline]
    pub fn kind(self) -> Kind {
        self.tokens[self.index].kind
    }

    pub fn is_null(self) -> bool {
        self.kind() == Kind::Null
    }

    /// The value as it was written.
    #[inline]
    pub fn source(self) -> &'a str {
        &self.text[self.range()]
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        let token = self.tokens[self.index];
        token.start as usize..token.end as usize
    }

    /// Returns the text of the whole document.
    pub(super) fn text(self) -> &'a [u8] {
        self.text.as_bytes()
    }

    #[inline(always)]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let Kind::String { escaped } = self.kind() else { return None };
        let token = self.tokens[self.index];
        let inner = &self.text[token.start as usize + 1..token.end as usize - 1];
        Some(if escaped { unescape(inner).into() } else { inner.into() })
    }

    /// Whether this is a string with half of a surrogate pair, for which `as_str` gives `?`.
    #[inline]
    pub(super) fn has_lone_surrogate(self) -> bool {
        self.kind() == Kind::String { escaped: true } && has_lone_surrogate(self.source())
    }

    /// Whether anything but white space follows this value in its text.
    pub fn is_followed(self) -> bool {
        !self.text[self.range().end..].trim_ascii().is_empty()
    }

    /// Returns an array's items, or an object's names and values alternately.
    pub fn children(self) -> impl Iterator<Item = Node<'a>> + Clone {
        let end = self.tokens[self.index].next as usize;
        let within = move |index: usize| (index < end).then_some(Node { index, ..self });
        std::iter::successors(within(self.index + 1), move |node| within(node.tokens[node.index].next as usize))
    }

    /// Returns four bytes from which [`Node::at`] makes this node again.
    pub(super) fn token_index(self) -> u32 {
        self.index as u32
    }

    pub(super) fn at(self, token_index: u32) -> Self {
        Self { index: token_index as usize, ..self }
    }

    /// Returns no members unless this is an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Node<'a>)> + Clone {
        let mut children = self.children().filter(move |_| self.kind() == Kind::Object);
        std::iter::from_fn(move || Some((children.next()?.as_str()?, children.next()?)))
    }

    /// Whether an object's members are just these, in this order, and are written without escapes.
    #[inline]
    pub(super) fn has_members<'n>(self, mut names: impl Iterator<Item = &'n str>) -> bool {
        let mut index = self.index + 1;
        let end = self.tokens[self.index].next as usize;
        let is_next = |name: &str| {
            let Some(&[key, value, ..]) = self.tokens.get(index..end) else { return false };
            index = value.next as usize;
            key.kind == Kind::String { escaped: false }
                && self.text.as_bytes()[key.start as usize + 1..key.end as usize - 1] == *name.as_bytes()
        };
        names.all(is_next) && index == end
    }

    /// If the member is repeated, returns the last.
    pub fn get(self, name: &str) -> Option<Node<'a>> {
        self.members().filter(|(key, _)| key == name).last().map(|(_, value)| value)
    }
}

/// Takes the `\u` escapes at the start of `rest`, which the parser has checked.
fn code_units<'a>(rest: &'a mut &str) -> impl Iterator<Item = u16> + 'a {
    std::iter::from_fn(move || {
        let (hex, after) = rest.strip_prefix("\\u")?.split_at(4);
        *rest = after;
        u16::from_str_radix(hex, 16).ok()
    })
}

fn has_lone_surrogate(mut rest: &str) -> bool {
    while let Some(at) = rest.find('\\') {
        rest = &rest[at..];
        if !rest.starts_with("\\u") {
            rest = &rest[2..];
        } else if char::decode_utf16(code_units(&mut rest)).any(|character| character.is_err()) {
            return true;
        }
    }
    false
}

/// The parser has checked the escapes. Half a surrogate pair becomes `?`, as when Java encodes it.
fn unescape(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some((plain, escape)) = rest.split_once('\\') {
        text.push_str(plain);
        rest = &rest[plain.len()..];
        if escape.starts_with('u') {
            text.extend(char::decode_utf16(code_units(&mut rest)).map(|character| character.unwrap_or('?')));
        } else {
            text.push(match escape.as_bytes()[0] {
                b'b' => '\u{8}',
                b'f' => '\u{c}',
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                other => other.into(),
            });
            rest = &escape[1..];
        }
    }
    text + rest
}
