//! Names the file formats that cannot be read, so that a valid file of one is not reported as corrupt.

use stopsell_core::error::{Result, bail};

use super::codes::UNSUPPORTED_FORMAT;

const EXPORT_ADVICE: &str = "export its rows as CSV, JSON or Parquet";
const EXTRACT_ADVICE: &str = "extract its files";
const DECOMPRESS_ADVICE: &str = "decompress it, or use gzip, zstd, bzip2 or xz";

/// The offset and bytes of a signature, the name of its format, and how to convert it.
const SIGNATURES: &[(usize, &[u8], &str, &str)] = &[
    (0, b"\xd0\xcf\x11\xe0", "an old or encrypted Excel workbook", "save it as .xlsx or CSV, with no password"),
    (0, b"PARE", "an encrypted Parquet file", "export it without encryption"),
    (0, b"Obj\x01", "an Avro file", EXPORT_ADVICE),
    (0, b"ORC", "an ORC file", EXPORT_ADVICE),
    (0, b"FEA1", "a Feather version 1 file", EXPORT_ADVICE),
    (0, b"SQLite format 3\0", "a SQLite database", EXPORT_ADVICE),
    (8, b"DUCK", "a DuckDB database", EXPORT_ADVICE),
    (0, b"PGCOPY\n", "a binary PostgreSQL COPY file", EXPORT_ADVICE),
    (0, b"PGDMP", "a PostgreSQL dump", EXPORT_ADVICE),
    (0, b"\x89HDF", "an HDF5 file", EXPORT_ADVICE),
    (0, b"\x80\x04\x95", "a Python pickle", EXPORT_ADVICE),
    (0, b"\x80\x05\x95", "a Python pickle", EXPORT_ADVICE),
    (0, b"%PDF-", "a PDF document", EXPORT_ADVICE),
    (0, b"<?xml", "an XML document", EXPORT_ADVICE),
    (0, b"<!DOCTYPE html", "an HTML page", EXPORT_ADVICE),
    (0, b"<html", "an HTML page", EXPORT_ADVICE),
    (0, b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"),
    (257, b"ustar", "a tar archive", EXTRACT_ADVICE),
    (0, b"7z\xbc\xaf", "a 7z archive", EXTRACT_ADVICE),
    (0, b"Rar!\x1a", "a RAR archive", EXTRACT_ADVICE),
    (0, b"\x04\x22\x4d\x18", "compressed with LZ4", DECOMPRESS_ADVICE),
    (4, b"sNaPpY", "compressed with Snappy", DECOMPRESS_ADVICE),
    (0, b"\x89LZO", "compressed with LZO", DECOMPRESS_ADVICE),
    (0, b"LZIP\x01", "compressed with lzip", DECOMPRESS_ADVICE),
    (0, b"\x5d\0\0", "compressed with LZMA", DECOMPRESS_ADVICE),
    (0, b"\x1f\x9d", "compressed with Unix compress", DECOMPRESS_ADVICE),
    (0, b"\x1f\x8b", "compressed twice", "decompress it once"),
];

/// Rejects a file whose first bytes, `head`, have the signature of an unsupported format.
pub fn check_signature(head: &[u8]) -> Result<()> {
    // A signature of only letters and digits may also be a part of a text file, as in the header `ORCID`.
    let is_binary = head.iter().any(|byte| *byte < b'\t');
    for (offset, signature, name, advice) in SIGNATURES {
        let has_signature = head.get(*offset..).is_some_and(|rest| rest.starts_with(signature));
        if has_signature && (is_binary || !signature.iter().all(u8::is_ascii_alphanumeric)) {
            bail!(UNSUPPORTED_FORMAT, "the file is {name}, which is not supported; {advice}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alphanumeric_signature_matches_only_a_binary_file() {
        assert_eq!(check_signature(b"ORC\x11\0\0\n").unwrap_err().code(), UNSUPPORTED_FORMAT);
        assert!(check_signature(b"ORCID,time,provider\n").is_ok());
    }
}
