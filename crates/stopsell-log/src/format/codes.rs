//! The diagnostic codes of file decoding.

stopsell_core::declare_codes! {
    /// A log file is truncated or corrupt: its compressed stream, footer, page or JSON array ends early, fails its
    /// checksum or cannot be decoded. Export or copy the file again.
    pub CORRUPT_FILE = "corrupt_file";
    /// A log file is not CSV, JSON, Parquet, Arrow or XLSX, or uses encryption or a compression that is not supported.
    /// The message names what it is, and how to convert it. For UTF-16 text without a byte order mark, set
    /// `log.csv.encoding: utf-16le`.
    pub UNSUPPORTED_FORMAT = "unsupported_format";
    /// Text in the log is not valid UTF-8. For a text file, set `log.csv.encoding` to its encoding, such as
    /// `windows-1252`. A binary column of a Parquet or Arrow file must be exported as text.
    pub INVALID_ENCODING = "invalid_encoding";
    /// The log has more than 10,000 columns or distinct JSON keys. Export only the columns that the scenario uses.
    pub TOO_MANY_COLUMNS = "too_many_columns";
    /// Two columns of the log have the same name, so a setting cannot identify either. Rename or remove one of them.
    pub DUPLICATE_COLUMN = "duplicate_column";
    /// A row of a text file is longer than 16 MB, or a batch of a Parquet or Arrow column holds more than 4 GB of text.
    /// Check the file's line endings, or export it without the oversized column.
    pub ROW_TOO_LARGE = "row_too_large";
    /// A CSV row has a different number of cells from the header or an unclosed quote, or a JSON row is not exactly one
    /// valid object. The message has the line number. Repair the row, or set `log.csv.quotes` if the file's quoting was
    /// misread. `log.unmatched: skip` skips and counts the torn lines of a JSON log.
    pub MALFORMED_ROW = "malformed_row";
    /// Two quoting styles split a CSV file into different rows, and both results are plausible. Set `log.csv.quotes` to
    /// `doubled`, `backslash` or `none`.
    pub AMBIGUOUS_QUOTING = "ambiguous_quoting";
    /// A line of a text log does not match `log.pattern`, or a line of a JSON log has no object. Correct the
    /// pattern, or set `log.unmatched: skip` to skip and count such lines.
    pub UNMATCHED_LINE = "unmatched_line";
    /// Several arrays of a JSON object could hold the records. Select one with `log.records`.
    pub AMBIGUOUS_RECORDS = "ambiguous_records";
    /// A top-level object of a JSON file lacks the array of records that `log.records` names, or that the file's first
    /// object has. It may be the error response for one page of an export. Export that page again.
    pub MISSING_RECORDS = "missing_records";
    /// The log is unstructured text with no header, such as a gateway's access log. Set `log.preset` to the program
    /// that wrote it, or `log.pattern` to a regular expression whose named groups are the columns.
    pub MISSING_PATTERN = "missing_pattern";
    /// A column that the scenario uses holds lists, maps or another type that is not text, a number or a time. Flatten
    /// the column in the export, or use another one.
    pub UNSUPPORTED_COLUMN_TYPE = "unsupported_column_type";
    /// The workbook has no worksheet with the name in `log.sheet`. The message suggests the closest name.
    pub UNKNOWN_SHEET = "unknown_sheet";
    /// The headers of several worksheets match the scenario equally well. Select one with `log.sheet`.
    pub AMBIGUOUS_SHEET = "ambiguous_sheet";
    /// The parts or the cell text of a workbook expand to more than both 128 MB and 100 times the file's size, or to
    /// more than 3 GB. Save the sheet as CSV.
    pub WORKBOOK_TOO_LARGE = "workbook_too_large";
    /// A column of a workbook holds formulas with no stored result, as written by libraries that do not evaluate them.
    /// Open the workbook in a spreadsheet program and save it.
    pub UNCALCULATED_FORMULA = "uncalculated_formula";
}
