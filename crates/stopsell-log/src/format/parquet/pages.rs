//! Checks the pages of a column chunk before polars decodes them: it ignores checksums, and reports an unsupported
//! feature like corruption.

use polars_parquet::parquet::compression::Compression;
use polars_parquet::read::ColumnChunkMetadata;
use polars_parquet_format::thrift::protocol::TCompactInputProtocol;
use polars_parquet_format::{Encoding, PageHeader};
use stopsell_core::error::{Context, Result, bail};

use super::CORRUPT_FILE_MESSAGE;
use crate::format::codes::{CORRUPT_FILE, UNSUPPORTED_FORMAT};

/// The encoding with the highest id that polars decodes.
const NEWEST_ENCODING: Encoding = Encoding::BYTE_STREAM_SPLIT;

/// Reads only the headers of the pages in `bytes`, unless they have checksums.
pub fn check_pages(mut bytes: &[u8], column_chunk: &ColumnChunkMetadata) -> Result<()> {
    if column_chunk.compression() == Compression::Lzo {
        bail!(UNSUPPORTED_FORMAT, "the column is compressed with LZO, which is not supported; use Snappy or zstd");
    }
    let mut value_count = 0;
    while value_count < column_chunk.num_values() {
        let header = PageHeader::read_from_in_protocol(&mut TCompactInputProtocol::new(&mut bytes, usize::MAX))
            .context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        let Some(page) = bytes.split_off(..header.compressed_page_size as usize) else {
            bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}")
        };
        if header.crc.is_some_and(|checksum| checksum.cast_unsigned() != crc32fast::hash(page)) {
            bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}: a page does not match its checksum");
        }
        let version_1 = header.data_page_header.map(|header| (header.num_values, header.encoding));
        let version_2 = header.data_page_header_v2.map(|header| (header.num_values, header.encoding));
        if let Some((page_value_count, Encoding(encoding_id))) = version_1.or(version_2) {
            if encoding_id > NEWEST_ENCODING.0 {
                bail!(
                    UNSUPPORTED_FORMAT,
                    "the column has Parquet encoding {encoding_id}, which is not supported; use plain encoding"
                );
            }
            value_count += i64::from(page_value_count);
        }
    }
    Ok(())
}
