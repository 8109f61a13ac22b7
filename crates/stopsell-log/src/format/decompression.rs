//! Decompresses gzip, zstd, bzip2 and xz files, which may each have several concatenated members.

use std::fs::File;
use std::io::{Read, Seek};

use async_compression::futures::bufread::{BzDecoder, GzipDecoder, XzDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use futures_lite::io::{AssertAsync, BlockOn, BufReader};
use stopsell_core::error::{Context, IO_ERROR, Result};

use super::codes::CORRUPT_FILE;

/// The window of `zstd --long=31`, which is the largest.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;
pub const CORRUPT_STREAM_MESSAGE: &str = "the file is truncated or corrupt";

/// The decompressed content of `file`, which must be at offset 0.
pub fn open_stream(file: File) -> Result<Box<dyn Read + Send>> {
    Ok(create_decoder(&file).context(IO_ERROR, "cannot read the file")?.unwrap_or_else(|| Box::new(file)))
}

/// [`open_stream`] for a format that needs to seek. Compressed content is copied to a temporary file.
pub fn open_seekable(file: File) -> Result<File> {
    let Some(mut decoder) = create_decoder(&file).context(IO_ERROR, "cannot read the file")? else { return Ok(file) };
    let mut copy = tempfile::tempfile().context(IO_ERROR, "cannot create a temporary file")?;
    std::io::copy(&mut decoder, &mut copy).and_then(|_| copy.rewind()).context(CORRUPT_FILE, "cannot decompress")?;
    Ok(copy)
}

/// `None` if the file is not compressed.
fn create_decoder(mut file: &File) -> std::io::Result<Option<Box<dyn Read + Send>>> {
    let mut magic = Vec::new();
    file.take(6).read_to_end(&mut magic)?;
    file.rewind()?;
    // The decoders have an asynchronous interface. A file is always ready, so they never wait.
    let input = BufReader::with_capacity(1 << 15, AssertAsync::new(file.try_clone()?));
    macro_rules! read_all_members {
        ($decoder:expr) => {{
            let mut decoder = $decoder;
            decoder.multiple_members(true);
            Some(Box::new(BlockOn::new(decoder)))
        }};
    }
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => read_all_members!(GzipDecoder::new(input)),
        // The second pattern is a skippable frame, with which pzstd starts a file.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            read_all_members!(ZstdDecoder::with_params(input, &[DParameter::window_log_max(MAX_ZSTD_WINDOW_LOG)]))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => read_all_members!(BzDecoder::new(input)),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => read_all_members!(XzDecoder::new(input)),
        _ => None,
    })
}
