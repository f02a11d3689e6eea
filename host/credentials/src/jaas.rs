//! The line in `sasl.jaas.config`.

use std::collections::BTreeMap;
use std::str::FromStr;

pub struct Login {
    pub username: String,
    pub password: String,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

/// As Java's `StreamTokenizer` reads it: either kind of quotes, with backslash escapes.
fn tokens(line: &str) -> Option<Vec<Token>> {
    let (mut rest, mut tokens) = (line.chars().peekable(), Vec::new());
    while let Some(first) = rest.next() {
        match first {
            '=' | ';' => tokens.push(Token::Mark(first)),
            '"' | '\'' => {
                let mut text = String::new();
                loop {
                    text.push(match rest.next()? {
                        end if end == first => break,
                        '\\' => match rest.next()? {
                            'n' => '\n',
                            'r' => '\r',
                            't' => '\t',
                            other => other,
                        },
                        other => other,
                    });
                }
                tokens.push(Token::Text(text));
            }
            blank if blank <= ' ' => {}
            _ => {
                let more = std::iter::from_fn(|| rest.next_if(|next| *next > ' ' && !"=;\"'".contains(*next)));
                tokens.push(Token::Text(std::iter::once(first).chain(more).collect()));
            }
        }
    }
    Some(tokens)
}

impl FromStr for Login {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        use Token::{Mark, Text};
        const FORM: &str = "write it as: ...ScramLoginModule required username=\"NAME\" password=\"SECRET\";";
        let tokens = tokens(line).ok_or(FORM)?;
        let [Text(module), Text(_flag), options @ .., Mark(';')] = &tokens[..] else { return Err(FORM) };
        let option = |option: &[Token]| match option {
            [Text(name), Mark('='), Text(value)] => Ok((name.clone(), value.clone())),
            _ => Err(FORM),
        };
        let mut options = options.chunks(3).map(option).collect::<Result<BTreeMap<_, _>, _>>()?;
        if !module.ends_with(".PlainLoginModule") && !module.ends_with(".ScramLoginModule") {
            return Err("only Kafka's PlainLoginModule and ScramLoginModule are supported");
        } else if options.get("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err("delegation tokens are not supported. Use a user's name and password");
        }
        Ok(Self {
            username: options.remove("username").ok_or(FORM)?,
            password: options.remove("password").ok_or(FORM)?,
        })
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
