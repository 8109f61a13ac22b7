//! A text column whose size depends only on its non-empty cells.

use super::TextColumn;

#[derive(Clone, Default)]
pub struct SparseColumn<'a> {
    row_count: usize,
    /// The row of each of `cells`, in ascending order. Every other row is empty.
    row_indices: Vec<u32>,
    cells: TextColumn<'a>,
}

impl<'a> SparseColumn<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { cells: TextColumn::new(source, 0), ..Self::default() }
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Appends empty cells until the column has at least `row_count` rows.
    pub fn pad_to_length(&mut self, row_count: usize) {
        self.row_count = self.row_count.max(row_count);
    }

    /// Sets `row_index` to the one cell that `push_cell` appends. Does nothing if the column already has that row.
    pub fn push_at(&mut self, row_index: usize, push_cell: impl FnOnce(&mut TextColumn<'a>)) {
        if row_index >= self.row_count {
            self.row_count = row_index + 1;
            self.row_indices.push(row_index as u32);
            push_cell(&mut self.cells);
        }
    }

    /// The row index and the text of each non-empty cell.
    pub fn iter_non_empty(&self) -> impl Iterator<Item = (usize, &str)> {
        let row_indices = self.row_indices.iter().map(|row_index| *row_index as usize);
        row_indices.zip(self.cells.iter()).filter(|(_, cell)| !cell.is_empty())
    }

    /// The cell of every row.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let mut cells = self.iter_non_empty().peekable();
        (0..self.row_count).map(move |row_index| {
            cells.next_if(|(cell_index, _)| *cell_index == row_index).map_or("", |(_, cell)| cell)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_rows_are_empty_and_a_row_is_set_once() {
        let mut column = SparseColumn::new("ab");
        column.push_at(1, |cells| cells.push_range(0..2));
        column.push_at(1, |cells| cells.push("repeated"));
        column.push_at(2, |cells| cells.push(""));
        column.push_at(3, |cells| cells.push("c"));
        column.pad_to_length(5);
        assert_eq!(Vec::from_iter(column.iter()), ["", "ab", "", "c", ""]);
        assert_eq!(Vec::from_iter(column.iter_non_empty()), [(1, "ab"), (3, "c")]);
    }
}
