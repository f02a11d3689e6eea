//! The names of topics, schemas and fields.

/// What is done to a name that Avro would refuse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Adjustment {
    None,
    Avro,
    AvroUnicode,
}

impl Adjustment {
    pub const CHOICES: [&str; 3] = ["none", "avro", "avro_unicode"];

    pub fn named(mode: &str) -> Self {
        match mode {
            "avro" => Self::Avro,
            "avro_unicode" => Self::AvroUnicode,
            _ => Self::None,
        }
    }

    pub fn schema(self, name: &str) -> String {
        self.adjust(name, |character| character.is_ascii_digit() || character == '.')
    }

    pub fn field(self, name: &str) -> String {
        self.adjust(name, |character| character.is_ascii_digit())
    }

    /// Letters are valid anywhere. `may_follow` says what else is valid after the first character.
    fn adjust(self, name: &str, may_follow: fn(char) -> bool) -> String {
        if self == Self::None {
            return name.into();
        }
        let mut adjusted = String::new();
        for (at, unit) in name.encode_utf16().enumerate() {
            let character = char::from_u32(unit.into()).unwrap_or_default();
            if character.is_ascii_alphabetic() || (at > 0 && may_follow(character)) {
                adjusted.push(character);
            } else if self == Self::AvroUnicode {
                let padding = if unit < 0x100 { "00" } else { "" };
                adjusted.push_str(&format!("_u{padding}{unit:x}"));
            } else {
                adjusted.push('_');
                if character.is_ascii_digit() {
                    adjusted.push(character);
                }
            }
        }
        adjusted
    }
}

pub fn is_topic_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// Joins the parts, with an underscore for each character that Kafka forbids.
pub fn topic(parts: &[&str], delimiter: &str) -> String {
    parts.join(delimiter).replace(|character| !is_topic_character(character), "_")
}
