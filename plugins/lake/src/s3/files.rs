//! The objects that a partition's consecutive records go to. They are closed together, and become visible together.

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_sdk::prelude::*;

use super::formats::Layout;
use crate::io::bucket::{Bucket, Upload};
use crate::io::jobs;
use crate::io::spool::Spool;

pub struct PendingFile {
    pub key: String,
    layout: Rc<Layout>,
    /// This holds the encoded records, and once `is_finished` the object's content.
    pub content: Spool,
    is_finished: bool,
    first_offset: i64,
    last_offset: i64,
    pub records: u64,
    upload_id: Option<String>,
    pub upload: Option<Upload>,
}

impl PendingFile {
    pub fn new(key: String, layout: Rc<Layout>, first_offset: i64) -> Self {
        let (content, upload_id, upload) = Default::default();
        Self {
            key,
            layout,
            content,
            is_finished: false,
            first_offset,
            last_offset: first_offset,
            records: 0,
            upload_id,
            upload,
        }
    }

    pub fn append(&mut self, offset: i64, encoded: &[u8]) -> Result<()> {
        self.last_offset = offset;
        self.records += 1;
        self.layout.append(encoded, &mut self.content)
    }

    pub async fn finish(&mut self) -> Result<()> {
        if !self.is_finished {
            self.content.seal()?;
            if let Some(content) = self.layout.finish(&self.content).await? {
                self.content = content;
            }
            self.is_finished = true;
            jobs::pause().await;
        }
        Ok(())
    }

    pub fn tags(&self) -> (String, String) {
        let Self { first_offset, last_offset, records, .. } = self;
        ("x-amz-tagging".into(), format!("startOffset={first_offset}&endOffset={last_offset}&recordCount={records}"))
    }

    /// Uploads the object, which stays invisible. After an error it goes on with the same upload.
    pub async fn upload(&mut self, bucket: &Bucket, is_tagged: bool) -> Result<()> {
        if self.upload.is_some() {
            return Ok(());
        }
        let tags = Vec::from_iter(is_tagged.then(|| self.tags()));
        let id = match &self.upload_id {
            Some(id) => id,
            None => self.upload_id.insert(bucket.create_upload(&self.key, &tags).await?),
        };
        self.upload = bucket.upload_parts(&self.key, id, &self.content).await?;
        if self.upload.is_none() {
            self.upload_id = None;
            return Err(Error::retriable(format!("an upload to the bucket {} was aborted", bucket.name)));
        }
        Ok(())
    }
}

pub struct FileSet {
    pub first_offset: i64,
    pub next_offset: i64,
    pub files: Vec<PendingFile>,
    /// Each part of the records has layouts of its own, so a folder and a layout's address name one file.
    positions: HashMap<(Rc<str>, *const Layout), usize>,
    last: Option<(Rc<str>, usize)>,
    pub records: u64,
    pub bytes: u64,
    /// The time of its first record that has one.
    pub first_time: Option<i64>,
    /// The time on the wall clock at which it is closed.
    pub closes_at_ms: Option<i64>,
    pub value_layout: Option<Rc<Layout>>,
}

impl FileSet {
    pub fn new(first_offset: i64, closes_at_ms: Option<i64>) -> Self {
        let (files, positions, last, first_time, value_layout) = Default::default();
        Self {
            first_offset,
            next_offset: first_offset,
            files,
            positions,
            last,
            records: 0,
            bytes: 0,
            first_time,
            closes_at_ms,
            value_layout,
        }
    }

    pub fn has_file(&self, folder: &Rc<str>, layout: &Rc<Layout>) -> bool {
        self.positions.contains_key(&(folder.clone(), Rc::as_ptr(layout)))
    }

    /// `key` names the file if it is new.
    pub fn file(
        &mut self,
        folder: &Rc<str>,
        layout: &Rc<Layout>,
        offset: i64,
        key: impl FnOnce() -> String,
    ) -> Result<&mut PendingFile> {
        if let Some((_, position)) = self
            .last
            .as_ref()
            .filter(|(last, at)| Rc::ptr_eq(last, folder) && Rc::ptr_eq(&self.files[*at].layout, layout))
        {
            return Ok(&mut self.files[*position]);
        }
        let position = *self.positions.entry((folder.clone(), Rc::as_ptr(layout))).or_insert(self.files.len());
        if position == self.files.len() {
            let key = key();
            if self.files.iter().rev().take_while(|file| file.first_offset == offset).any(|file| file.key == key) {
                return Err(Error::bad_config(
                    "a transform has made records of several schemas from one, and their objects would have one name. Route them to different topics",
                ));
            }
            self.files.push(PendingFile::new(key, layout.clone(), offset));
        }
        self.last = Some((folder.clone(), position));
        Ok(&mut self.files[position])
    }
}
