//! Splits a statement into tokens, and walks over them.

use std::borrow::Cow;
use std::ops::Range;

use super::Parsed;

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, a bare name, or digits.
    Word,
    QuotedName,
    Text,
    Symbol,
}

pub struct Token<'a> {
    pub kind: Kind,
    /// Without quotes and escapes.
    pub text: Cow<'a, str>,
    pub span: Range<usize>,
    /// For an opening bracket, how many tokens follow up to and with the closing one.
    enclosed: usize,
}

pub struct Tokens<'a> {
    sql: &'a str,
    tokens: Vec<Token<'a>>,
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$') || !character.is_ascii()
}

/// Returns the text, and its length with both quotes.
fn unquote(rest: &str, quote: char, has_escapes: bool) -> (String, usize) {
    let (mut text, mut characters) = (String::new(), rest.char_indices().skip(1).peekable());
    while let Some((at, character)) = characters.next() {
        match character {
            _ if character == quote && characters.next_if(|(_, next)| *next == quote).is_none() => {
                return (text, at + 1);
            }
            '\\' if has_escapes => match characters.next().map(|(_, escaped)| escaped) {
                Some(kept @ ('%' | '_')) => text.extend(['\\', kept]),
                Some(escaped) => text.push("0bnrtZ".find(escaped).map_or(escaped, |at| b"\0\x08\n\r\t\x1a"[at].into())),
                None => {}
            },
            _ => text.push(character),
        }
    }
    (text, rest.len())
}

impl<'a> Tokens<'a> {
    /// The server blanks the mark of a versioned comment that it did not run, so what is in the others counts.
    pub fn new(sql: &'a str, sql_mode: u64) -> Self {
        let (mut tokens, mut open, mut at, mut is_in_versioned) = (Vec::<Token<'_>>::new(), Vec::new(), 0, false);
        while let Some(first) = sql[at..].chars().next() {
            let rest = &sql[at..];
            let through =
                |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |found| from + found + end.len());
            let (token, len) = match first {
                _ if first.is_ascii_whitespace() || first.is_ascii_control() => (None, 1),
                '/' if let Some(inner) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) => {
                    is_in_versioned = true;
                    (None, rest.len() - inner.trim_start_matches(|digit: char| digit.is_ascii_digit()).len())
                }
                '*' if rest.starts_with("*/") && std::mem::take(&mut is_in_versioned) => (None, 2),
                '/' if rest.starts_with("/*") => (None, through("*/", 2)),
                '#' => (None, through("\n", 1)),
                '-' if rest
                    .strip_prefix("--")
                    .is_some_and(|after| after.bytes().next().is_none_or(|byte| byte <= b' ')) =>
                {
                    (None, through("\n", 2))
                }
                '`' | '"' | '\'' => {
                    let is_name = first == '`' || (first == '"' && sql_mode & ANSI_QUOTES != 0);
                    let (text, len) = unquote(rest, first, !is_name && sql_mode & NO_BACKSLASH_ESCAPES == 0);
                    (Some((if is_name { Kind::QuotedName } else { Kind::Text }, text.into())), len)
                }
                _ if is_word(first) => {
                    let len = rest.find(|character| !is_word(character)).unwrap_or(rest.len());
                    (Some((Kind::Word, rest[..len].into())), len)
                }
                _ => (Some((Kind::Symbol, rest[..1].into())), 1),
            };
            if let Some((kind, text)) = token {
                match first {
                    '(' => open.push(tokens.len()),
                    ')' if let Some(opening) = open.pop() => tokens[opening].enclosed = tokens.len() - opening,
                    _ => {}
                }
                tokens.push(Token { kind, text, span: at..at + len, enclosed: 0 });
            }
            at += len;
        }
        tokens.pop_if(|last| last.is(";"));
        Self { sql, tokens }
    }

    pub fn cursor(&'a self) -> Cursor<'a> {
        Cursor { sql: self.sql, rest: &self.tokens }
    }
}

impl Token<'_> {
    /// A keyword or a symbol.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }
}

/// It steps over what is in brackets.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    sql: &'a str,
    rest: &'a [Token<'a>],
}

impl<'a> Cursor<'a> {
    pub fn peek(&self) -> Option<&'a Token<'a>> {
        self.rest.first()
    }

    pub fn step(&mut self) -> Option<&'a Token<'a>> {
        let token = self.peek()?;
        self.rest = self.rest.get(1 + token.enclosed..).unwrap_or_default();
        Some(token)
    }

    /// From the first token to the last, as it was written.
    pub fn source(&self) -> &'a str {
        self.rest.first().zip(self.rest.last()).map_or("", |(first, last)| &self.sql[first.span.start..last.span.end])
    }

    /// Those in brackets too.
    pub fn all_tokens(&self) -> &'a [Token<'a>] {
        self.rest
    }

    pub fn is_at_any(&self, words: &str) -> bool {
        self.peek().is_some_and(|token| token.is_any(words))
    }

    /// Takes all of the words, in this order, or none.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut ahead = *self;
        let is_there = words.split(' ').all(|word| ahead.step().is_some_and(|token| token.is(word)));
        *self = if is_there { ahead } else { *self };
        is_there
    }

    pub fn eat_any(&mut self, words: &str) -> bool {
        self.is_at_any(words) && self.step().is_some()
    }

    /// What is in the brackets that come next.
    pub fn group(&mut self) -> Option<Self> {
        let (inner, len) = (self.rest.get(1..)?, self.peek()?.enclosed.checked_sub(1)?);
        self.step();
        Some(Self { rest: inner.get(..len)?, ..*self })
    }

    /// Takes what comes before the first of these words.
    pub fn until(&mut self, words: &str) -> Self {
        let start = *self;
        while !self.is_at_any(words) && self.step().is_some() {}
        Self { rest: &start.rest[..start.rest.len() - self.rest.len()], ..start }
    }

    /// The parts between commas.
    pub fn list(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || self.peek().map(|_| (self.until(","), self.step()).0))
    }

    pub fn name(&mut self) -> Parsed<String> {
        self.step()
            .filter(|token| token.kind != Kind::Symbol)
            .map(|token| token.text.to_string())
            .ok_or_else(|| "a name is missing".into())
    }

    /// Strings that follow each other are one.
    pub fn text(&mut self) -> Option<String> {
        let parts =
            std::iter::from_fn(|| self.peek().filter(|token| token.kind == Kind::Text).and_then(|_| self.step()));
        parts.map(|token| token.text.to_string()).reduce(|text, more| text + &more)
    }
}
