//! Writing names and text into SQL, so that they stay names and text whatever the session's settings are.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// MariaDB too.
    MySql,
}

impl Dialect {
    pub fn pick<T>(self, postgres: T, mysql: T) -> T {
        if self == Self::Postgres { postgres } else { mysql }
    }

    pub fn name(self, name: &str) -> String {
        let quote = self.pick("\"", "`");
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub fn text(self, text: &str) -> String {
        match self {
            _ if !text.contains(['\\', '\0']) => format!("'{}'", text.replace('\'', "''")),
            // PostgreSQL refuses the escape for NUL as data, where a bare one would break the message.
            Self::Postgres => format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\000")),
            Self::MySql => format!("_utf8mb4 X'{}'", hex::encode(text)),
        }
    }
}
