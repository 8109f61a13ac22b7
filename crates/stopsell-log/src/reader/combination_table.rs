//! Numbers the combinations of a few labels that have few values, such as the provider and the outcome.
//!
//! Each label refines the id of the labels before it, through a table that the id and the code index directly. That
//! takes one load for each label, and no hash.

/// The table of a label has at most `1 << MAX_CODE_BITS` columns. A combination with a higher code gets no id.
const MAX_CODE_BITS: u32 = 12;
/// An entry that no row has needed yet.
const UNASSIGNED: u16 = u16::MAX;

pub struct CombinationTable {
    /// Ids are from 1 to this, which is shared by every combination that has no id of its own.
    overflow_id: u32,
    tables_by_label: Vec<RefinementTable>,
}

#[derive(Default)]
struct RefinementTable {
    /// At `previous id << code_bits | code`.
    ids: Vec<u16>,
    code_bits: u32,
    id_count: u32,
}

impl CombinationTable {
    pub fn new(overflow_id: u32) -> Self {
        Self { overflow_id, tables_by_label: Vec::new() }
    }

    /// Writes the id of each row. `codes_by_label` has a column of the same length for each label.
    #[inline]
    pub fn get_batch(&mut self, codes_by_label: &[&[u32]], ids: &mut [u32]) {
        self.tables_by_label.resize_with(codes_by_label.len(), RefinementTable::default);
        ids.fill(1);
        let mut max_id = 1;
        for (table, codes) in self.tables_by_label.iter_mut().zip(codes_by_label) {
            table.reserve(max_id, codes.iter().fold(0, |bits, code| bits | code));
            table.refine_ids(ids, codes, self.overflow_id);
            max_id = table.id_count + 1;
        }
    }
}

impl RefinementTable {
    /// Makes room for previous ids up to `max_id`, and for codes up to `max_code` or the limit.
    fn reserve(&mut self, max_id: u32, max_code: u32) {
        let code_bits = (u32::BITS - max_code.leading_zeros()).clamp(self.code_bits, MAX_CODE_BITS);
        if code_bits > self.code_bits {
            let mut ids = vec![UNASSIGNED; self.ids.len() << (code_bits - self.code_bits)];
            for (new_row, row) in ids.chunks_mut(1 << code_bits).zip(self.ids.chunks(1 << self.code_bits)) {
                new_row[..row.len()].copy_from_slice(row);
            }
            (self.ids, self.code_bits) = (ids, code_bits);
        }
        self.ids.resize(self.ids.len().max((max_id as usize + 1) << code_bits), UNASSIGNED);
    }

    #[inline]
    fn refine_ids(&mut self, ids: &mut [u32], codes: &[u32], overflow_id: u32) {
        let Self { ids: table, code_bits, id_count } = self;
        let (table, code_bits) = (&mut table[..], *code_bits);
        for (id, code) in ids.iter_mut().zip(codes) {
            if *id == overflow_id || code >> code_bits != 0 {
                *id = overflow_id;
                continue;
            }
            let entry = &mut table[(*id << code_bits | code) as usize];
            if *entry == UNASSIGNED {
                *id_count = (*id_count + 1).min(overflow_id);
                *entry = *id_count as u16;
            }
            *id = u32::from(*entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_survive_growth_and_overflow_is_shared() {
        let mut table = CombinationTable::new(5);
        let mut ids = [0; 4];
        table.get_batch(&[&[0, 1, 0, 1], &[1, 1, 0, 1]], &mut ids);
        assert_eq!(ids, [1, 2, 3, 2]);
        table.get_batch(&[&[0, 9, 1, 1 << MAX_CODE_BITS], &[0, 1, 70, 1]], &mut ids);
        assert_eq!(ids, [3, 4, 5, 5]);
        table.get_batch(&[&[9, 0, 1, 2], &[1, 1, 1, 1]], &mut ids);
        assert_eq!(ids, [4, 1, 2, 5]);
    }
}
