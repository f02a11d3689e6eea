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
        self.adjust(name, true)
    }

    pub fn field(self, name: &str) -> String {
        self.adjust(name, false)
    }

    fn adjust(self, name: &str, may_have_dots: bool) -> String {
        if self == Self::None {
            return name.into();
        }
        let mut adjusted = String::new();
        for (at, unit) in name.encode_utf16().enumerate() {
            let character = char::from_u32(unit.into()).unwrap_or_default();
            let is_valid = character.is_ascii_alphabetic()
                || (at > 0 && (character.is_ascii_digit() || (character == '.' && may_have_dots)));
            match self {
                _ if is_valid => adjusted.push(character),
                Self::AvroUnicode => adjusted.push_str(&format!("_u{}{unit:x}", if unit < 0x100 { "00" } else { "" })),
                _ => adjusted.extend(['_'].into_iter().chain(character.is_ascii_digit().then_some(character))),
            }
        }
        adjusted
    }
}

pub fn is_topic_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

pub fn topic(parts: &[&str], delimiter: &str) -> String {
    parts.join(delimiter).replace(|character| !is_topic_character(character), "_")
}
