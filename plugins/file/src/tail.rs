//! Follows a file by its name, through rotation and truncation.

use ferrule_sdk::files::{self, File, Mode};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{IoError, IoErrorKind};

use crate::bookmark::Bookmark;
use crate::lines::Lines;

const READ_BYTES: u32 = 256 * 1024;
/// The highest number after a rotated file's name that is tried.
const MAX_ROTATIONS: usize = 100;

/// What an attempt to read more found.
pub enum ReadOutcome {
    Data,
    Nothing,
    /// The file that was being read is finished. Take the last line, then call [`Tail::restart`].
    End,
}

pub struct Tail {
    path: String,
    file: Option<File>,
    /// Rotated files to read after `file` and before the one at `path`. The oldest comes last.
    rotated_queue: Vec<File>,
    /// Where to start once the file can be opened.
    resume: Bookmark,
    /// Whether the file had nothing more when it was last looked at.
    is_caught_up: bool,
    /// Whether to stop rather than pass over lines that are out of reach.
    is_strict: bool,
    reported_missing: bool,
}

impl Tail {
    pub fn new(path: &str, resume: Bookmark, is_strict: bool) -> Self {
        Self {
            path: path.into(),
            file: None,
            rotated_queue: Vec::new(),
            resume,
            is_caught_up: false,
            is_strict,
            reported_missing: false,
        }
    }

    pub fn read(&mut self, lines: &mut Lines) -> Result<ReadOutcome> {
        if self.file.is_none() {
            self.open(lines)?;
        }
        match self.read_more(lines)? {
            ReadOutcome::Nothing => {}
            ReadOutcome::Data => return Ok(ReadOutcome::Data),
            ReadOutcome::End if self.resume_in_rotated(Bookmark::of(lines), lines)? => return self.read(lines),
            ReadOutcome::End => {
                self.abandon_old_content(lines.position())?;
                return Ok(ReadOutcome::End);
            }
        }
        let Some(file) = &self.file else { return Ok(ReadOutcome::Nothing) };
        // A writer goes on using the old file until it has opened the new one, so wait for its first bytes.
        let identity = file.status()?.identity;
        let has_successor = !self.rotated_queue.is_empty()
            || files::status(&self.path)?.is_some_and(|named| named.identity != identity && named.size > 0);
        if !has_successor {
            return Ok(ReadOutcome::Nothing);
        }
        if let ReadOutcome::Data = self.read_more(lines)? {
            return Ok(ReadOutcome::Data);
        }
        if self.rotated_queue.is_empty() {
            self.rotated_queue = self.rotated_after(identity)?;
        }
        runtime::log(Level::Info, format!("{} was rotated; reading the new file from its start", self.path));
        runtime::count("file_rotations", 1);
        Ok(ReadOutcome::End)
    }

    pub fn restart(&mut self, lines: &mut Lines) {
        self.file = self.rotated_queue.pop();
        self.resume = Bookmark::default();
        *lines = Lines::default();
    }

    pub fn wait(&self) -> Result<()> {
        Ok(files::wait_for_change(&self.path, Duration::from_secs(60))?)
    }

    /// While the task reads nothing, this notes whether there are lines that a truncation would take.
    pub fn check_for_unread(&mut self, lines: &Lines) -> Result<()> {
        if let Some(file) = &self.file {
            self.is_caught_up &= file.status()?.size <= lines.end();
        }
        Ok(())
    }

    fn open(&mut self, lines: &mut Lines) -> Result<()> {
        let file = match File::open(&self.path, Mode::Read) {
            Err(IoError { kind: IoErrorKind::NotFound, .. }) => {
                if !self.reported_missing {
                    self.reported_missing = true;
                    runtime::log(Level::Warn, format!("{} does not exist; waiting for it", self.path));
                }
                return Ok(());
            }
            other => other?,
        };
        match self.resume.resume_in(&file)? {
            Some(resumed) => *lines = resumed,
            None if self.resume_in_rotated(self.resume, lines)? => return Ok(()),
            None => self.abandon_old_content(self.resume.position)?,
        }
        self.file = Some(file);
        Ok(())
    }

    /// Opens `path.1`, `path.2` and so on, as far as they exist and the operator has granted them.
    fn rotated(&self) -> Result<Vec<File>> {
        let mut rotated = Vec::new();
        for number in 1..=MAX_ROTATIONS {
            match File::open(&format!("{}.{number}", self.path), Mode::Read) {
                Err(IoError { kind: IoErrorKind::NotFound | IoErrorKind::Denied, .. }) => break,
                file => rotated.push(file?),
            }
        }
        Ok(rotated)
    }

    /// Opens the rotated files that are newer than the one with this identity.
    fn rotated_after(&self, identity: (u64, u64)) -> Result<Vec<File>> {
        let mut newer = Vec::new();
        for file in self.rotated()? {
            if file.status()?.identity == identity {
                return Ok(newer);
            }
            newer.push(file);
        }
        Ok(Vec::new())
    }

    /// Goes on in the rotated file that has the bookmark, if there is one.
    fn resume_in_rotated(&mut self, bookmark: Bookmark, lines: &mut Lines) -> Result<bool> {
        // A bookmark at position 0 matches every file.
        if !bookmark.has_identity() || bookmark.position == 0 {
            return Ok(false);
        }
        let mut newer = Vec::new();
        for file in self.rotated()? {
            if let Some(resumed) = bookmark.resume_in(&file)? {
                *lines = resumed;
                self.file = Some(file);
                self.rotated_queue = newer;
                return Ok(true);
            }
            newer.push(file);
        }
        Ok(false)
    }

    /// Lets reading start again from the beginning, unless lines may be lost by that.
    fn abandon_old_content(&self, position: u64) -> Result<()> {
        let path = &self.path;
        if self.is_strict && !self.is_caught_up {
            return Err(Error::fatal(format!(
                "{path} was truncated or replaced, and any lines after byte {position} of its old content have not been sent. \
                 To send them first, have the old file at {path}.1 and add that to sandbox.read.paths. \
                 To go on without them, stop the connector and delete its offsets, or set errors.strict=false"
            )));
        }
        runtime::log(Level::Warn, format!("{path} was truncated or replaced; reading it from its start"));
        runtime::count("file_truncations", 1);
        Ok(())
    }

    /// Reads some known bytes again, which shows a file that was truncated and has already grown back.
    fn read_more(&mut self, lines: &mut Lines) -> Result<ReadOutcome> {
        let Some(file) = &self.file else { return Ok(ReadOutcome::Nothing) };
        let known = lines.recent();
        let data = file.read(lines.end() - known.len() as u64, READ_BYTES)?;
        let Some(new) = data.strip_prefix(known) else { return Ok(ReadOutcome::End) };
        self.is_caught_up = data.len() < READ_BYTES as usize;
        if new.is_empty() {
            return Ok(ReadOutcome::Nothing);
        }
        lines.add(new);
        Ok(ReadOutcome::Data)
    }
}
