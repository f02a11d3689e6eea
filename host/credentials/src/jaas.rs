//! Parses the user name and password out of `sasl.jaas.config`.

use std::collections::BTreeMap;
use std::str::FromStr;

pub struct Login {
    pub username: String,
    pub password: String,
}

enum Token {
    Text(String),
    Equals,
    Semicolon,
}

/// Splits the line as Java's `StreamTokenizer` does. Returns `None` if a quote is not closed.
fn tokenize(line: &str) -> Option<Vec<Token>> {
    let mut chars = line.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = chars.next() {
        match first {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::Semicolon),
            '"' | '\'' => tokens.push(Token::Text(read_quoted(&mut chars, first)?)),
            blank if blank <= ' ' => {}
            _ => {
                let rest = std::iter::from_fn(|| chars.next_if(|next| *next > ' ' && !"=;\"'".contains(*next)));
                tokens.push(Token::Text(std::iter::once(first).chain(rest).collect()));
            }
        }
    }
    Some(tokens)
}

fn read_quoted(chars: &mut impl Iterator<Item = char>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        let next = match chars.next()? {
            end if end == quote => return Some(text),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other => other,
        };
        text.push(next);
    }
}

impl FromStr for Login {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        use Token::{Equals, Semicolon, Text};
        const USAGE: &str = "write it as: ...ScramLoginModule required username=\"NAME\" password=\"SECRET\";";
        let tokens = tokenize(line).ok_or(USAGE)?;
        let [Text(module), Text(_flag), option_tokens @ .., Semicolon] = &tokens[..] else { return Err(USAGE) };
        let mut options = BTreeMap::new();
        for option in option_tokens.chunks(3) {
            let [Text(name), Equals, Text(value)] = option else { return Err(USAGE) };
            options.insert(name.as_str(), value.clone());
        }
        if !module.ends_with(".PlainLoginModule") && !module.ends_with(".ScramLoginModule") {
            return Err("only Kafka's PlainLoginModule and ScramLoginModule are supported");
        }
        if options.get("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err("delegation tokens are not supported. Use a user's name and password");
        }
        let username = options.remove("username").ok_or(USAGE)?;
        let password = options.remove("password").ok_or(USAGE)?;
        Ok(Self { username, password })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_read_however_it_is_quoted_and_spaced() {
        let read = |options: &str| {
            let login = format!("org.apache.kafka.common.security.plain.PlainLoginModule required {options}").parse();
            login.map(|Login { username, password }| [username, password])
        };
        assert_eq!(read(r#"username="a" password="b; \"c\\'";"#).unwrap(), ["a", r#"b; "c\'"#]);
        assert_eq!(
            read("\n\tpassword = 'x=y'\r\n username=$ConnectionString ;  ").unwrap(),
            ["$ConnectionString", "x=y"]
        );
        for wrong in [r#"username="a" password="b""#, r#"username="a" password="b;"#, r#"username="a";"#] {
            assert!(read(wrong).unwrap_err().starts_with("write it as"), "{wrong}");
        }
    }
}
