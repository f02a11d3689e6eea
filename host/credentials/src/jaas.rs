//! Parses `sasl.jaas.config`.

use std::str::FromStr;

use ferrule_model::config::Settings;

pub struct Jaas {
    /// The login module's class, without its package.
    pub module: String,
    pub options: Settings,
}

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

impl Jaas {
    /// Returns `None` unless the line has one module, its flag, its options and a semicolon.
    pub fn parse(line: &str) -> Option<Self> {
        use Token::{Equals, Semicolon, Text};
        let tokens = tokenize(line)?;
        let [Text(module), Text(_flag), option_tokens @ .., Semicolon] = &tokens[..] else { return None };
        let mut options = Settings::new();
        for option in option_tokens.chunks(3) {
            let [Text(name), Equals, Text(value)] = option else { return None };
            options.insert(name.clone(), value.clone());
        }
        Some(Self { module: module.rsplit('.').next()?.into(), options })
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        self.options.get(option).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_true(&self, option: &str) -> bool {
        self.get(option).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

impl FromStr for Login {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "write it as: ...ScramLoginModule required username=\"NAME\" password=\"SECRET\";";
        let mut jaas = Jaas::parse(line).ok_or(USAGE)?;
        if !matches!(jaas.module.as_str(), "PlainLoginModule" | "ScramLoginModule") {
            return Err("a login with a password needs Kafka's PlainLoginModule or ScramLoginModule");
        }
        if jaas.is_true("tokenauth") {
            return Err("delegation tokens are not supported. Use a user's name and password");
        }
        let username = jaas.options.remove("username").ok_or(USAGE)?;
        let password = jaas.options.remove("password").ok_or(USAGE)?;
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
