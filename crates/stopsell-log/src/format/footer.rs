//! Reads the footer of a Parquet or Arrow file: metadata, its length in 4 bytes, and the format's magic bytes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use stopsell_core::error::{Context, IO_ERROR, Result, bail};

use super::codes::{CORRUPT_FILE, UNSUPPORTED_FORMAT};

/// Enough for the indexes and the footer of the first of two concatenated files.
const MAX_SEARCHED_GAP_BYTES: u64 = 1 << 20;

pub struct Footer {
    pub bytes: Vec<u8>,
    offset: u64,
    magic: &'static [u8],
}

impl Footer {
    pub fn read(file: &File, magic: &'static [u8], error_message: &str) -> Result<Self> {
        let file_size = file.metadata().context(IO_ERROR, "cannot read the file")?.len();
        let end = file_size.saturating_sub(4 + magic.len() as u64);
        if let Some((length, actual_magic)) = read_range(file, end..file_size)?.split_first_chunk()
            && actual_magic == magic
            && let Some(offset) = end.checked_sub(u32::from_le_bytes(*length).into())
        {
            return Ok(Self { bytes: read_range(file, offset..end)?, offset, magic });
        }
        bail!(CORRUPT_FILE, "{error_message}: the footer is missing")
    }

    /// Rejects concatenated files, where the last one's footer would address the first one's data, up to `data_end`.
    pub fn check_single_file(&self, file: &File, data_end: u64) -> Result<()> {
        let gap = read_range(
            file,
            data_end.min(self.offset)..self.offset.min(data_end.saturating_add(MAX_SEARCHED_GAP_BYTES)),
        )?;
        if memchr::memmem::find(&gap, &self.magic.repeat(2)).is_some() {
            bail!(UNSUPPORTED_FORMAT, "the file is several files concatenated; list each of them in `log.path`");
        }
        Ok(())
    }
}

/// `range` must be within the file.
pub fn read_range(mut file: &File, range: Range<u64>) -> Result<Vec<u8>> {
    let length = range.end - range.start;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))
        .and_then(|_| file.take(length).read_to_end(&mut bytes))
        .context(IO_ERROR, "cannot read the file")?;
    Ok(bytes)
}
