//! One partition's segment files. Every call that touches them blocks.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ferrule_store::sync_folder;
use parking_lot::Mutex;

use super::frame::{self, HEADER_BYTES, Header};

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub first_offset: i64,
    /// This counts only the bytes that are synced.
    pub size: u64,
    pub written: SystemTime,
}

/// What readers may see.
#[derive(Clone, Debug)]
pub struct Extent {
    /// There is always a segment, and the last one is written to.
    pub segments: VecDeque<Segment>,
    pub end: i64,
}

impl Extent {
    pub fn start(&self) -> i64 {
        self.segments[0].first_offset
    }

    fn last(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has a segment")
    }
}

pub struct Log {
    folder: PathBuf,
    segment_bytes: u64,
    pub extent: Mutex<Extent>,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    file: Option<File>,
    /// After a failed sync, nothing is known about what the file holds.
    broken: bool,
}

impl Writer {
    fn check_sync(&mut self, synced: io::Result<()>) -> io::Result<()> {
        self.broken |= synced.is_err();
        synced
    }
}

pub fn segment_path(folder: &Path, first_offset: i64) -> PathBuf {
    folder.join(format!("{first_offset:020}.log"))
}

impl Log {
    pub fn create(folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)?;
        File::create(segment_path(folder, 0))?;
        sync_folder(folder)
    }

    pub fn open(folder: PathBuf, segment_bytes: u64) -> io::Result<Self> {
        let mut segments = Vec::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if let Some(first_offset) = entry.file_name().to_str().and_then(|n| n.strip_suffix(".log")?.parse().ok()) {
                let metadata = entry.metadata()?;
                segments.push(Segment { first_offset, size: metadata.len(), written: metadata.modified()? });
            }
        }
        segments.sort_by_key(|segment| segment.first_offset);
        let last = segments.last_mut().ok_or_else(|| io::Error::other("it has no segment file"))?;
        let end = recover(&segment_path(&folder, last.first_offset), last)?;
        let extent = Mutex::new(Extent { segments: segments.into(), end });
        Ok(Self { folder, segment_bytes, extent, writer: Mutex::default() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes and syncs one frame, and only then shows it to readers. Returns its size.
    pub fn append(&self, body: &[u8], count: u32) -> io::Result<u64> {
        let mut writer = self.writer.lock();
        if writer.broken {
            return Err(io::Error::other(
                "an earlier write could not be synced. Check the disk, then restart the worker",
            ));
        }
        if self.extent.lock().last().size >= self.segment_bytes {
            self.roll(&mut writer)?;
        }
        let (segment, end) = {
            let mut extent = self.extent.lock();
            (*extent.last(), extent.end)
        };
        let file = match writer.file.take() {
            Some(file) => file,
            None => File::options().write(true).open(segment_path(&self.folder, segment.first_offset))?,
        };
        let header = Header::describe(body, end, count);
        let written = file.write_all_at(&header.to_bytes(), segment.size);
        if let Err(error) = written.and_then(|()| file.write_all_at(body, segment.size + HEADER_BYTES as u64)) {
            writer.broken = file.set_len(segment.size).is_err();
            return Err(error);
        }
        writer.check_sync(file.sync_data())?;
        writer.file = Some(file);
        let mut extent = self.extent.lock();
        extent.end = header.end_offset();
        *extent.last() = Segment { size: segment.size + header.frame_len(), written: SystemTime::now(), ..segment };
        Ok(header.frame_len())
    }

    fn roll(&self, writer: &mut Writer) -> io::Result<()> {
        let first_offset = self.extent.lock().end;
        let file = File::create(segment_path(&self.folder, first_offset))?;
        writer.check_sync(sync_folder(&self.folder))?;
        writer.file = Some(file);
        self.extent.lock().segments.push_back(Segment { first_offset, size: 0, written: SystemTime::now() });
        Ok(())
    }

    /// Removes the oldest segments while `expendable`, given each with its end offset, agrees. Returns the bytes freed.
    pub fn trim(&self, expendable: impl Fn(&Segment, i64) -> bool) -> io::Result<u64> {
        let mut writer = self.writer.lock();
        let mut freed = 0;
        loop {
            let extent = self.extent.lock().clone();
            let oldest = extent.segments[0];
            let next = extent.segments.get(1);
            if oldest.size == 0 || !expendable(&oldest, next.map_or(extent.end, |next| next.first_offset)) {
                return Ok(freed);
            }
            if next.is_none() {
                self.roll(&mut writer)?;
            }
            fs::remove_file(segment_path(&self.folder, oldest.first_offset))?;
            self.extent.lock().segments.pop_front();
            sync_folder(&self.folder)?;
            freed += oldest.size;
        }
    }
}

/// Cuts a torn last frame, which was never acknowledged, and returns the end offset.
fn recover(path: &Path, segment: &mut Segment) -> io::Result<i64> {
    let bytes = fs::read(path)?;
    let whole_frame = |at: usize| {
        let header = Header::parse(&bytes[at..])?;
        let body = bytes[at + HEADER_BYTES..].get(..header.body_len as usize)?;
        header.matches(body).then_some(header)
    };
    let mut size = 0;
    let mut end = segment.first_offset;
    while let Some(header) = whole_frame(size).filter(|header| header.first_offset == end) {
        size += header.frame_len() as usize;
        end = header.end_offset();
    }
    if frame::is_of_another_version(&bytes[size..]) {
        return Err(io::Error::other(format!("{} has a newer format. Run a newer Ferrule", path.display())));
    }
    // Each frame is synced before the next is written, so only damage leaves a good frame after a bad one.
    // A record may itself hold a frame, so do not search inside one whose header is sound.
    let after = size + Header::parse(&bytes[size..]).map_or(1, |header| header.frame_len() as usize);
    if (after..bytes.len()).any(|at| whole_frame(at).is_some_and(|header| header.first_offset > end)) {
        return Err(io::Error::other(format!(
            "{}: {}, and acknowledged records follow it. Restore the file, or truncate it to {size} bytes to give \
             those records up",
            path.display(),
            frame::damaged(size as u64)
        )));
    }
    if !bytes.is_empty() {
        let file = File::options().write(true).open(path)?;
        if size < bytes.len() {
            let torn = bytes.len() - size;
            tracing::warn!("{}: cutting off {torn} bytes of a write that was never acknowledged", path.display());
            file.set_len(size as u64)?;
        }
        // A killed worker may have left its last frame in the page cache.
        file.sync_data()?;
    }
    segment.size = size as u64;
    Ok(end)
}
