//! Splits a condition in Groovy, JavaScript or JSONPath into tokens.

/// Longer ones come before their own starts.
const SYMBOLS: [&str; 29] = [
    "===", "!==", "==~", "==", "!=", "<=", ">=", "=~", "&&", "||", "?.", "?:", "..", "<", ">", "!", "?", ":", "(", ")",
    "[", "]", ".", ",", "+", "-", "@", "$", ";",
];
/// Conditions are parsed by recursion, and each level may become two in CEL.
const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Word(&'a str),
    Number(&'a str),
    Text(String),
    Symbol(&'static str),
    /// A character that no condition here has, or a text that is not closed.
    Unknown,
    End,
}

pub struct Tokens<'a> {
    source: &'a str,
    /// Where the current token starts and ends.
    start: usize,
    end: usize,
    pub current: Token<'a>,
    depth: usize,
}

/// Writes a text as a literal of CEL.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("A condition may have {MAX_BYTES} bytes"));
        }
        let mut tokens = Self { source, start: 0, end: 0, current: Token::End, depth: 0 };
        tokens.advance();
        Ok(tokens)
    }

    /// Gives the source from the current token on.
    pub fn rest(&self) -> &'a str {
        &self.source[self.start..]
    }

    /// Goes on after this many bytes of [`Self::rest`].
    pub fn skip_bytes(&mut self, len: usize) {
        self.end = self.start + len;
        self.advance();
    }

    /// Returns the token that was the current one.
    pub fn advance(&mut self) -> Token<'a> {
        let rest = self.source[self.end..].trim_start();
        let len_of = |is_part: fn(char) -> bool| rest.find(|next| !is_part(next)).unwrap_or(rest.len());
        let (token, len) = match rest.chars().next() {
            None => (Token::End, 0),
            Some('\'' | '"') => read_text(rest).unwrap_or((Token::Unknown, rest.len())),
            Some('0'..='9') => {
                let len = len_of(|next| next.is_ascii_alphanumeric() || next == '.');
                (Token::Number(&rest[..len]), len)
            }
            Some(first) if first.is_alphabetic() || first == '_' => {
                let len = len_of(|next| next.is_alphanumeric() || next == '_');
                (Token::Word(&rest[..len]), len)
            }
            Some(first) => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
                Some(symbol) => (Token::Symbol(symbol), symbol.len()),
                None => (Token::Unknown, first.len_utf8()),
            },
        };
        self.start = self.source.len() - rest.len();
        self.end = self.start + len;
        std::mem::replace(&mut self.current, token)
    }

    pub fn take(&mut self, symbol: &str) -> bool {
        let is_next = matches!(self.current, Token::Symbol(own) | Token::Word(own) if own == symbol);
        if is_next {
            self.advance();
        }
        is_next
    }

    pub fn take_any(&mut self, symbols: &[&'static str]) -> Option<&'static str> {
        symbols.iter().copied().find(|symbol| self.take(symbol))
    }

    pub fn expect(&mut self, symbol: &str) -> Result<(), String> {
        if self.take(symbol) { Ok(()) } else { Err(self.not_understood()) }
    }

    pub fn expect_end(&self) -> Result<(), String> {
        if self.current == Token::End { Ok(()) } else { Err(self.not_understood()) }
    }

    pub fn take_word(&mut self) -> Result<&'a str, String> {
        let Token::Word(word) = self.current else { return Err(self.not_understood()) };
        self.advance();
        Ok(word)
    }

    pub fn take_text(&mut self) -> Result<String, String> {
        let Token::Text(text) = self.current.clone() else { return Err(self.not_understood()) };
        self.advance();
        Ok(text)
    }

    /// Takes a number, a text, true, false or null, and returns it in CEL.
    pub fn take_literal(&mut self) -> Result<Option<String>, String> {
        let sign = if self.take("-") { "-" } else { "" };
        let literal = match &self.current {
            Token::Number(number) => {
                let digits = number.trim_end_matches(['L', 'l']);
                // A leading zero means octal.
                let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
                    && (digits == "0" || digits.starts_with("0.") || !digits.starts_with('0'))
                    && !digits.ends_with('.');
                is_plain.then(|| format!("{sign}{digits}")).ok_or_else(|| self.not_understood())?
            }
            _ if !sign.is_empty() => return Err(self.not_understood()),
            Token::Text(text) => quoted(text),
            Token::Word(word @ ("true" | "false" | "null")) => (*word).into(),
            _ => return Ok(None),
        };
        self.advance();
        Ok(Some(literal))
    }

    pub fn enter(&mut self) -> Result<(), String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(format!("A condition may nest {MAX_DEPTH} deep")) } else { Ok(()) }
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    pub fn not_understood(&self) -> String {
        match self.current {
            Token::End => "It ends too early".into(),
            _ => format!(
                "At character {}, '{:.30}' is not understood",
                self.source[..self.start].chars().count() + 1,
                self.rest()
            ),
        }
    }
}

/// Returns `None` for a text that is not closed, or that has an escape or a placeholder which is not known here.
fn read_text(source: &str) -> Option<(Token<'_>, usize)> {
    let mut characters = source.char_indices();
    let (_, quote) = characters.next()?;
    let mut text = String::new();
    loop {
        text.push(match characters.next()? {
            (position, end) if end == quote => return Some((Token::Text(text), position + 1)),
            (_, '$') if quote == '"' => return None,
            (_, '\\') => match characters.next()?.1 {
                'n' => '\n',
                't' => '\t',
                plain @ ('\\' | '\'' | '"' | '$') => plain,
                _ => return None,
            },
            (_, plain) => plain,
        });
    }
}
