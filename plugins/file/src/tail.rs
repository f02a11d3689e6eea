//! Follows a file by its name, through rotation and truncation.

use ferrule_sdk::files::{self, File, Mode};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{IoError, IoErrorKind};

use crate::lines::{CONTEXT, Lines};

const READ_BYTES: u32 = 256 * 1024;

/// Tells one file from another by what lies before a position, without storing the user's data.
pub type Fingerprint = [u8; 4];

pub fn fingerprint(context: &[u8]) -> Fingerprint {
    crc32fast::hash(context).to_be_bytes()
}

/// What an attempt to read more found.
pub enum Found {
    Data,
    Nothing,
    /// The file that was being read is finished. Take the last line, then call [`Tail::restart`].
    End,
}

pub struct Tail {
    path: String,
    file: Option<File>,
    /// Where to start once the file can be opened.
    resume: (u64, Option<Fingerprint>),
    reported_missing: bool,
}

impl Tail {
    pub fn new(path: &str, position: u64, fingerprint: Option<Fingerprint>) -> Self {
        Self { path: path.into(), file: None, resume: (position, fingerprint), reported_missing: false }
    }

    pub fn read(&mut self, lines: &mut Lines) -> Result<Found> {
        if self.file.is_none() {
            self.open(lines)?;
        }
        let Some(file) = &self.file else { return Ok(Found::Nothing) };
        match read_on(file, lines)? {
            Found::Nothing => {}
            found => return Ok(self.noting_truncation(found)),
        }
        // A writer goes on using the old file until it has opened the new one, so wait for its first bytes.
        let identity = file.status()?.identity;
        if !files::status(&self.path)?.is_some_and(|named| named.identity != identity && named.size > 0) {
            return Ok(Found::Nothing);
        }
        if let Found::Data = read_on(file, lines)? {
            return Ok(Found::Data);
        }
        runtime::log(Level::Info, format!("{} was rotated; reading the new file from its start", self.path));
        runtime::count("file_rotations", 1);
        Ok(Found::End)
    }

    pub fn restart(&mut self, lines: &mut Lines) {
        (self.file, self.resume, *lines) = (None, (0, None), Lines::default());
    }

    pub fn wait(&self) -> Result<()> {
        Ok(files::wait_for_change(&self.path, Duration::from_secs(60))?)
    }

    fn open(&mut self, lines: &mut Lines) -> Result<()> {
        let file = match File::open(&self.path, Mode::Read) {
            Err(IoError { kind: IoErrorKind::NotFound, .. }) => {
                if !std::mem::replace(&mut self.reported_missing, true) {
                    runtime::log(Level::Warn, format!("{} does not exist; waiting for it", self.path));
                }
                return Ok(());
            }
            other => other?,
        };
        let (position, expected) = self.resume;
        let len = position.min(CONTEXT as u64);
        let context = file.read(position - len, len as u32)?;
        if context.len() as u64 == len && expected.is_none_or(|expected| expected == fingerprint(&context)) {
            *lines = Lines::resume(position, context);
        } else {
            self.noting_truncation(Found::End);
        }
        self.file = Some(file);
        Ok(())
    }

    fn noting_truncation(&self, found: Found) -> Found {
        if let Found::End = found {
            let path = &self.path;
            let message = format!(
                "{path} was truncated or replaced; reading it from its start. Unread lines of the old content are out of reach"
            );
            runtime::log(Level::Warn, message);
            runtime::count("file_truncations", 1);
        }
        found
    }
}

/// Reads some known bytes again, which shows a file that was truncated and has already grown back.
fn read_on(file: &File, lines: &mut Lines) -> Result<Found> {
    let known = lines.recent();
    let from = lines.position() + lines.pending() as u64 - known.len() as u64;
    let data = file.read(from, READ_BYTES)?;
    Ok(match data.strip_prefix(known) {
        None => Found::End,
        Some([]) => Found::Nothing,
        Some(new) => {
            lines.add(new);
            Found::Data
        }
    })
}
