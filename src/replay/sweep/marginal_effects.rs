//! The marginal effect of blocking each row of a log. Most calls of a parallel search have none, so it is sparse.

use stopsell_core::rule::search::MarginalEffect;

pub struct MarginalEffects {
    /// For each row, its index in `effects`, or [`NO_EFFECT`].
    index_by_row: Vec<u32>,
    effects: Vec<MarginalEffect>,
}

const NO_EFFECT: u32 = u32::MAX;

impl MarginalEffects {
    pub fn new(row_count: usize) -> Self {
        Self { index_by_row: vec![NO_EFFECT; row_count], effects: Vec::new() }
    }

    /// The row must be scored.
    pub fn insert(&mut self, row_index: usize, effect: MarginalEffect) {
        self.index_by_row[row_index] = self.effects.len() as u32;
        self.effects.push(effect);
    }

    #[inline]
    pub fn get(&self, row_index: usize) -> Option<MarginalEffect> {
        self.effects.get(self.index_by_row[row_index] as usize).copied()
    }
}
