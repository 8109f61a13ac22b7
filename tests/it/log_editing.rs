//! Edits the `log.csv` of a test directory.

use std::collections::HashMap;

use crate::support::{TestDir, parse_csv};

pub type CsvRow = HashMap<String, String>;

impl TestDir {
    /// Calls `edit` with the index and cells of each row. A column that `edit` adds must be added to every row.
    pub fn edit_log(&self, mut edit: impl FnMut(usize, &mut CsvRow)) -> &Self {
        let mut rows = parse_csv(&self.read_file("log.csv"));
        rows.iter_mut().enumerate().for_each(|(index, row)| edit(index, row));
        self.write_rows("log.csv", &rows)
    }

    pub fn write_rows(&self, name: &str, rows: &[CsvRow]) -> &Self {
        let mut columns: Vec<&String> = rows[0].keys().collect();
        columns.sort();
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&columns).unwrap();
        for row in rows {
            writer.write_record(columns.iter().map(|column| &row[*column])).unwrap();
        }
        self.write_file(name, writer.into_inner().unwrap())
    }
}
