//! The protocol of MySQL and MariaDB.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BytesMut};
use mysql_common::auth::plugins::caching_sha2_password::scramble_sha256;
use mysql_common::auth::plugins::mysql_native_password::scramble_native;
use mysql_common::constants::CapabilityFlags;
use mysql_common::crypto::der;
use mysql_common::crypto::rsa::{GetRandom, Pkcs1OaepPadding, PublicKey};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket};

use super::errors;
use crate::client::{Client, Row, Statement};
use crate::endpoint::Endpoint;
use crate::error::{SqlError, SqlResult};
use crate::stream::{MAX_MESSAGE_BYTES, Stream};

/// A packet of this size is continued by the next.
const MAX_PACKET_BYTES: usize = 0xff_ffff;
const UTF8MB4: u8 = 45;
const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;
const OK: u8 = 0;
const MORE_DATA: u8 = 1;
const NULL: u8 = 0xfb;
const EOF: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// Without a strict mode the server would cut a value to fit instead of refusing it.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, \
                       sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')";

pub struct MySqlClient {
    pub(super) stream: Stream,
    /// The session's id, as the greeting gave it.
    pub(super) announced_id: u32,
    sequence: u8,
    /// The server drops the connection if a statement is larger.
    max_allowed_packet: usize,
    /// Whether the running statement may hold a row's values.
    has_values: bool,
}

fn nul_terminated(text: &[u8]) -> Vec<u8> {
    [text, &[0]].concat()
}

/// Proves that we know the password, without sending it.
fn scramble(plugin: &AuthPlugin<'_>, password: &str, nonce: &[u8]) -> SqlResult<Vec<u8>> {
    if !matches!(plugin, AuthPlugin::CachingSha2Password | AuthPlugin::MysqlNativePassword) {
        let name = String::from_utf8_lossy(plugin.as_bytes());
        return Err(SqlError::fatal(format!(
            "the user logs in by {name}. Use caching_sha2_password or mysql_native_password"
        )));
    }
    let nonce = nonce.first_chunk().ok_or_else(|| SqlError::protocol("the login's nonce is too short"))?;
    let scrambled = match plugin {
        AuthPlugin::CachingSha2Password => scramble_sha256(nonce, password.as_bytes()).map(Vec::from),
        _ => scramble_native(nonce, password.as_bytes()).map(Vec::from),
    };
    Ok(scrambled.unwrap_or_default())
}

/// This reads the PEM itself, because `mysql_common` would use a regex engine. That would double the time and memory
/// that compiling a sink takes.
fn encrypt(password: &[u8], pem: &[u8]) -> SqlResult<Vec<u8>> {
    let body: String = String::from_utf8_lossy(pem).lines().filter(|line| !line.starts_with("-----")).collect();
    let key = BASE64_STANDARD.decode(body.trim_end_matches('\0')).map_err(SqlError::protocol)?;
    let (modulus, exponent) = der::parse_pub_key_pkcs8(&key).map_err(SqlError::protocol)?;
    PublicKey::new(modulus, exponent)
        .encrypt_block(password, Pkcs1OaepPadding::new(GetRandom))
        .map_err(SqlError::protocol)
}

impl MySqlClient {
    pub(super) fn log_in(stream: Stream, endpoint: &Endpoint) -> SqlResult<Self> {
        let mut client =
            Self { stream, announced_id: 0, sequence: 0, max_allowed_packet: MAX_MESSAGE_BYTES, has_values: false };
        let greeting = client.read()?;
        let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(())?;
        client.announced_id = greeting.connection_id();
        client.answer_greeting(&greeting, endpoint)?;
        client.authenticate(endpoint, greeting.nonce())?;
        client.run(SESSION)?;
        if let Ok(limit) = client.value("SELECT @@max_allowed_packet")?.parse() {
            client.max_allowed_packet = limit;
        }
        Ok(client)
    }

    fn answer_greeting(&mut self, greeting: &HandshakePacket<'_>, endpoint: &Endpoint) -> SqlResult<()> {
        use CapabilityFlags as Flags;
        let offers_tls = greeting.capabilities().contains(Flags::CLIENT_SSL);
        let uses_tls = self.stream.agree_on_tls(&endpoint.tls, offers_tls)?;
        let mut capabilities = Flags::CLIENT_LONG_PASSWORD | Flags::CLIENT_FOUND_ROWS | Flags::CLIENT_PROTOCOL_41;
        capabilities |= Flags::CLIENT_TRANSACTIONS | Flags::CLIENT_SECURE_CONNECTION | Flags::CLIENT_PLUGIN_AUTH;
        capabilities.set(Flags::CLIENT_SSL, uses_tls);
        capabilities.set(Flags::CLIENT_CONNECT_WITH_DB, !endpoint.database.is_empty());
        let max_bytes = (MAX_MESSAGE_BYTES as u32).to_le_bytes();
        let header = [&capabilities.bits().to_le_bytes()[..], &max_bytes, &[UTF8MB4], &[0; 23]].concat();
        if uses_tls {
            self.write(&header)?;
            self.stream.start_tls(&endpoint.tls)?;
        }
        // The server asks to switch if the user has another plugin.
        let is_sha2 = greeting.auth_plugin() == Some(AuthPlugin::CachingSha2Password);
        let plugin = if is_sha2 { AuthPlugin::CachingSha2Password } else { AuthPlugin::MysqlNativePassword };
        let proof = scramble(&plugin, &endpoint.password, &greeting.nonce())?;
        let user = nul_terminated(endpoint.user.as_bytes());
        let database =
            if endpoint.database.is_empty() { Vec::new() } else { nul_terminated(endpoint.database.as_bytes()) };
        self.write(
            &[header, user, vec![proof.len() as u8], proof, database, nul_terminated(plugin.as_bytes())].concat(),
        )
    }

    fn authenticate(&mut self, endpoint: &Endpoint, mut nonce: Vec<u8>) -> SqlResult<()> {
        const FAST_PATH: u8 = 3;
        const NEEDS_PASSWORD: u8 = 4;
        const ASK_FOR_KEY: u8 = 2;
        let password = nul_terminated(endpoint.password.as_bytes());
        loop {
            match &self.read()?[..] {
                [OK, ..] => return Ok(()),
                switch @ [EOF, ..] => {
                    let switch: AuthSwitchRequest<'_> = ParseBuf(switch).parse(())?;
                    nonce = switch.plugin_data().into();
                    self.write(&scramble(&switch.auth_plugin(), &endpoint.password, &nonce)?)?;
                }
                [MORE_DATA, FAST_PATH] => {}
                [MORE_DATA, NEEDS_PASSWORD] if self.stream.is_encrypted => self.write(&password)?,
                [MORE_DATA, NEEDS_PASSWORD] if endpoint.may_fetch_key => self.write(&[ASK_FOR_KEY])?,
                [MORE_DATA, key @ ..] if endpoint.may_fetch_key => {
                    let masked: Vec<_> =
                        password.iter().zip(nonce.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
                    self.write(&encrypt(&masked, key)?)?;
                }
                [MORE_DATA, ..] => {
                    let remedy =
                        "Check the password. Then use TLS, or set the driver's allowPublicKeyRetrieval to true";
                    return Err(SqlError::fatal(format!("MySQL asks for the password itself. {remedy}")));
                }
                _ => return Err(SqlError::protocol("an unknown step of the login")),
            }
        }
    }

    /// Returns the next packet, or `None` after a silence of `wait` or when the worker interrupts.
    #[inline]
    pub fn try_read(&mut self, wait: Duration) -> SqlResult<Option<BytesMut>> {
        if !self.stream.try_fill(4, wait)? || !self.stream.try_fill(4 + self.packet_len(), wait)? {
            return Ok(None);
        }
        let len = self.packet_len();
        let unread = &mut self.stream.unread;
        if len == MAX_PACKET_BYTES || unread.get(4) == Some(&ERROR) {
            return self.read().map(Some);
        }
        self.sequence = unread[3].wrapping_add(1);
        unread.advance(4);
        Ok(Some(unread.split_to(len)))
    }

    fn packet_len(&self) -> usize {
        let head = &self.stream.unread;
        usize::from(head[0]) | usize::from(head[1]) << 8 | usize::from(head[2]) << 16
    }

    pub fn read(&mut self) -> SqlResult<BytesMut> {
        let mut payload = BytesMut::new();
        loop {
            self.stream.fill(4)?;
            let len = self.packet_len();
            self.sequence = self.stream.unread[3].wrapping_add(1);
            self.stream.unread.advance(4);
            if payload.len() + len > MAX_MESSAGE_BYTES {
                return Err(SqlError::protocol(format!("a message of over {MAX_MESSAGE_BYTES} bytes")));
            }
            self.stream.fill(len)?;
            payload.unsplit(self.stream.unread.split_to(len));
            if len < MAX_PACKET_BYTES {
                return if payload.first() == Some(&ERROR) {
                    Err(errors::parse(&payload, self.has_values))
                } else {
                    Ok(payload)
                };
            }
        }
    }

    fn write(&mut self, payload: &[u8]) -> SqlResult<()> {
        // An empty packet ends a payload that fills its last one.
        let ending = payload.len().is_multiple_of(MAX_PACKET_BYTES).then_some(&[][..]);
        for packet in payload.chunks(MAX_PACKET_BYTES).chain(ending) {
            let head = (packet.len() as u32 | u32::from(self.sequence) << 24).to_le_bytes();
            self.sequence = self.sequence.wrapping_add(1);
            self.stream.write(&[&head, packet].concat())?;
        }
        Ok(())
    }

    /// Sends a statement, and returns the first packet of the answer.
    fn send_query(&mut self, sql: &str) -> SqlResult<BytesMut> {
        if sql.len() + 1 >= self.max_allowed_packet {
            return Err(SqlError::bad_row(format!(
                "the statement is larger than MySQL's max_allowed_packet of {}",
                self.max_allowed_packet
            )));
        }
        self.send(COM_QUERY, sql.as_bytes())?;
        self.read()
    }

    /// Starts a command, whose answer the caller reads.
    pub fn send(&mut self, command: u8, payload: &[u8]) -> SqlResult<()> {
        self.sequence = 0;
        self.write(&[&[command], payload].concat())
    }

    /// Returns the packets before the next EOF packet.
    pub fn read_until_eof(&mut self) -> SqlResult<Vec<BytesMut>> {
        let mut packets = Vec::new();
        loop {
            match self.read()? {
                end if end.first() == Some(&EOF) && end.len() < 9 => return Ok(packets),
                packet => packets.push(packet),
            }
        }
    }
}

/// Without a goodbye, the server would log an aborted connection.
impl Drop for MySqlClient {
    fn drop(&mut self) {
        let _ = self.send(COM_QUIT, &[]);
    }
}

fn parse_row(packet: &BytesMut) -> SqlResult<Row> {
    let mut rest = ParseBuf(packet);
    let mut row = Row::new();
    while let Some(&first) = rest.0.first() {
        if first == NULL {
            rest.skip(1);
            row.push(None);
        } else {
            let value = rest.checked_eat_lenenc_str().ok_or_else(|| SqlError::protocol("a row is cut short"))?;
            row.push(Some(String::from_utf8_lossy(value).into()));
        }
    }
    Ok(row)
}

impl Client for MySqlClient {
    fn query(&mut self, sql: &str) -> SqlResult<Vec<Row>> {
        if self.send_query(sql)?.first() == Some(&OK) {
            return Ok(Vec::new());
        }
        let _columns = self.read_until_eof()?;
        self.read_until_eof()?.iter().map(parse_row).collect()
    }

    fn execute(&mut self, statements: &[Statement<'_>]) -> SqlResult<u64> {
        let mut matched = 0;
        for statement in statements {
            self.has_values = true;
            let answer = self.send_query(&statement.sql);
            self.has_values = false;
            let count = answer?.strip_prefix(&[OK]).and_then(|rest| ParseBuf(rest).checked_eat_lenenc_int());
            matched = count.ok_or_else(|| SqlError::protocol("rows came for a statement that has none"))?;
        }
        Ok(matched)
    }
}
