//! Writes names and text into SQL, so that they stay names and text whatever the session's settings are.

/// How one database quotes. The provided methods follow the SQL standard.
pub trait Quoting {
    /// Quotes the name of a schema, a table or a column.
    fn identifier(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Writes text as a string literal.
    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }
}

/// The quoting of a database that gives a backslash no meaning, such as Db2 or HANA.
pub struct StandardQuoting;

impl Quoting for StandardQuoting {}

/// A session's settings decide what a backslash means in a plain literal, and NUL would end the message.
fn needs_escapes(text: &str) -> bool {
    text.contains(['\\', '\0'])
}

pub struct PostgresQuoting;

impl Quoting for PostgresQuoting {
    fn literal(&self, text: &str) -> String {
        if !needs_escapes(text) {
            return StandardQuoting.literal(text);
        }
        // PostgreSQL cannot store NUL, and refuses its escape with an ordinary data error.
        format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\000"))
    }
}

/// The quoting of MySQL and MariaDB.
pub struct MySqlQuoting;

impl Quoting for MySqlQuoting {
    fn identifier(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn literal(&self, text: &str) -> String {
        if needs_escapes(text) { format!("_utf8mb4 X'{}'", hex::encode(text)) } else { StandardQuoting.literal(text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_stay_inside() {
        assert_eq!(PostgresQuoting.identifier("a\"b"), r#""a""b""#);
        assert_eq!(MySqlQuoting.identifier("a`b"), "`a``b`");
        assert_eq!(StandardQuoting.literal(r"\'"), r"'\'''");
        assert_eq!(PostgresQuoting.literal("\\'\0"), r"E'\\''\000'");
        assert_eq!(MySqlQuoting.literal(r"\'"), "_utf8mb4 X'5c27'");
    }
}
