//! Where a message has the id of its schema.

use ferrule_model::DataError;
use ferrule_model::json::Document;
use ferrule_model::msgpack::utf8;

use super::settings::IdKind;
use crate::converters::converter::Context;

const MAGIC_BYTE: u8 = 0;
const BINARY_ENCODING: &[u8] = b"BINARY";

/// The names of Apicurio's headers for a key or for a value.
pub struct IdHeaders {
    global_id: &'static str,
    content_id: &'static str,
    encoding: &'static str,
}

impl IdHeaders {
    pub const KEY: Self = Self {
        global_id: "apicurio.key.globalId",
        content_id: "apicurio.key.contentId",
        encoding: "apicurio.key.encoding",
    };
    pub const VALUE: Self = Self {
        global_id: "apicurio.value.globalId",
        content_id: "apicurio.value.contentId",
        encoding: "apicurio.value.encoding",
    };

    fn name(&self, kind: IdKind) -> &'static str {
        match kind {
            IdKind::Global => self.global_id,
            IdKind::Content => self.content_id,
        }
    }

    fn read(&self, context: &Context<'_>) -> Result<Option<(IdKind, i64)>, DataError> {
        if context.header(self.encoding).is_some_and(|encoding| encoding.bytes != BINARY_ENCODING) {
            return Err(DataError::new("only Avro's binary encoding can be read. Have the producer use that"));
        }
        let kinds = [IdKind::Content, IdKind::Global];
        let Some((kind, id)) = kinds.into_iter().find_map(|kind| Some((kind, context.header(self.name(kind))?))) else {
            return Ok(None);
        };
        let id = id.bytes.try_into().map_err(|_| DataError::new(format!("{} must have 8 bytes", self.name(kind))))?;
        Ok(Some((kind, i64::from_be_bytes(id))))
    }
}

#[derive(Clone, Copy)]
pub enum Framing {
    /// With `headers`, the id is written there. Otherwise it follows a zero byte at the message's start.
    Binary { id_bytes: usize, headers: Option<&'static IdHeaders> },
    /// The message is a JSON object of `schemaId` and `payload`.
    Json,
}

/// A message, taken apart.
pub struct Unframed<'a> {
    pub kind: IdKind,
    pub id: i64,
    pub body: &'a [u8],
}

impl Framing {
    pub const CONFLUENT: Self = Self::Binary { id_bytes: 4, headers: None };

    #[inline]
    pub(super) fn begin(self, kind: IdKind, id: i64, out: &mut Vec<u8>, context: &mut Context<'_>) {
        match self {
            Self::Binary { headers: Some(headers), .. } => {
                context.added_headers.push((headers.name(kind), id.to_be_bytes().into()));
                context.added_headers.push((headers.encoding, BINARY_ENCODING.into()));
            }
            Self::Binary { id_bytes, headers: None } => {
                out.push(MAGIC_BYTE);
                out.extend_from_slice(&id.to_be_bytes()[8 - id_bytes..]);
            }
            Self::Json => out.extend_from_slice(format!(r#"{{"schemaId":{id},"payload":"#).as_bytes()),
        }
    }

    #[inline]
    pub(super) fn end(self, out: &mut Vec<u8>) {
        if matches!(self, Self::Json) {
            out.push(b'}');
        }
    }

    pub(super) fn check_id(self, id: i64) -> Result<(), DataError> {
        if matches!(self, Self::Binary { id_bytes: 4, headers: None }) && i32::try_from(id).is_err() {
            return Err(DataError::new("the schema's id does not fit in four bytes"));
        }
        Ok(())
    }

    /// `kind` is that of an id in the message itself. `format` is for an error.
    pub(super) fn read<'a>(
        self,
        message: &'a [u8],
        kind: IdKind,
        format: &str,
        context: &Context<'_>,
    ) -> Result<Unframed<'a>, DataError> {
        let Self::Binary { id_bytes, headers } = self else { return read_json(message, kind) };
        if let Some((kind, id)) = headers.map(|headers| headers.read(context)).transpose()?.flatten() {
            return Ok(Unframed { kind, id, body: message });
        }
        let Some(([MAGIC_BYTE, id @ ..], body)) = message.split_at_checked(1 + id_bytes) else {
            return Err(DataError::new(format!(
                "Unknown magic byte: this was not written as {format} with Schema Registry"
            )));
        };
        Ok(Unframed { kind, id: id.iter().fold(0, |id, &byte| id << 8 | i64::from(byte)), body })
    }
}

fn read_json(message: &[u8], kind: IdKind) -> Result<Unframed<'_>, DataError> {
    let mut document = Document::default();
    let root = document.parse(utf8(message)?)?.filter(|root| !root.is_followed());
    let unframe = || {
        let payload = root?.get("payload")?.source();
        let start = payload.as_ptr().addr() - message.as_ptr().addr();
        Some(Unframed {
            kind,
            id: root?.get("schemaId")?.source().parse().ok()?,
            body: &message[start..][..payload.len()],
        })
    };
    unframe().ok_or_else(|| DataError::new("the message must be a JSON object with a schemaId and a payload"))
}
