//! Splits a statement into tokens, and walks over them.

use std::borrow::Cow;
use std::ops::Range;

use super::DdlResult;

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a bare name, or digits.
    Word,
    QuotedName,
    Text,
    Symbol,
}

pub struct Token<'a> {
    pub kind: TokenKind,
    /// The text has no quotes and no escapes.
    pub text: Cow<'a, str>,
    pub span: Range<usize>,
    /// For an opening bracket, this is the number of tokens up to and including the closing one.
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
    let mut text = String::new();
    let mut characters = rest.char_indices().skip(1).peekable();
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
    /// The text of a versioned comment counts, since the server blanks the mark of one that it did not run.
    pub fn new(sql: &'a str, sql_mode: u64) -> Self {
        let mut tokens = Vec::<Token<'_>>::new();
        let mut open = Vec::new();
        let mut at = 0;
        let mut is_in_versioned = false;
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
                '*' if rest.starts_with("*/") && is_in_versioned => {
                    is_in_versioned = false;
                    (None, 2)
                }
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
                    (Some((if is_name { TokenKind::QuotedName } else { TokenKind::Text }, text.into())), len)
                }
                _ if is_word(first) => {
                    let len = rest.find(|character| !is_word(character)).unwrap_or(rest.len());
                    (Some((TokenKind::Word, rest[..len].into())), len)
                }
                _ => (Some((TokenKind::Symbol, rest[..1].into())), 1),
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
    /// Whether the token is this keyword or symbol.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }
}

/// A position in the tokens. One step passes a whole group in brackets.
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

    /// Returns the remaining tokens as they were written.
    pub fn source(&self) -> &'a str {
        self.rest.first().zip(self.rest.last()).map_or("", |(first, last)| &self.sql[first.span.start..last.span.end])
    }

    /// Returns the remaining tokens, including those in brackets.
    pub fn all_tokens(&self) -> &'a [Token<'a>] {
        self.rest
    }

    /// Whether all of the words come next, in this order.
    pub fn is_at(mut self, words: &str) -> bool {
        self.eat(words)
    }

    pub fn is_at_any(&self, words: &str) -> bool {
        self.peek().is_some_and(|token| token.is_any(words))
    }

    /// Consumes all of the words, in this order, or none.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut ahead = *self;
        let is_there = words.split(' ').all(|word| ahead.step().is_some_and(|token| token.is(word)));
        if is_there {
            *self = ahead;
        }
        is_there
    }

    pub fn eat_any(&mut self, words: &str) -> bool {
        self.is_at_any(words) && self.step().is_some()
    }

    /// Consumes the group in brackets that comes next, and returns its content.
    pub fn group(&mut self) -> Option<Self> {
        let inner = self.rest.get(1..)?;
        let len = self.peek()?.enclosed.checked_sub(1)?;
        self.step();
        Some(Self { rest: inner.get(..len)?, ..*self })
    }

    /// Consumes and returns what comes before the first of these words.
    pub fn until(&mut self, words: &str) -> Self {
        let start = *self;
        while !self.is_at_any(words) && self.step().is_some() {}
        Self { rest: &start.rest[..start.rest.len() - self.rest.len()], ..start }
    }

    /// Yields the parts between commas.
    pub fn list(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            self.peek()?;
            let part = self.until(",");
            self.step();
            Some(part)
        })
    }

    pub fn name(&mut self) -> DdlResult<String> {
        self.step()
            .filter(|token| token.kind != TokenKind::Symbol)
            .map(|token| token.text.to_string())
            .ok_or_else(|| "a name is missing".into())
    }

    /// Consumes a string. Strings that follow each other are joined.
    pub fn text(&mut self) -> Option<String> {
        let mut text: Option<String> = None;
        while let Some(token) = self.peek().filter(|token| token.kind == TokenKind::Text) {
            text.get_or_insert_default().push_str(&token.text);
            self.step();
        }
        text
    }
}
