//! Sorts items that are already almost in time order.

use stopsell_core::units::Time;

/// Sorts `items`, fastest if each is near its sorted position, as the ends of calls are unless many are concurrent.
#[inline]
pub fn sort_nearly_sorted<T: Copy>(items: &mut [T], get_time: impl Fn(&T) -> Time) {
    if !try_insertion_sort(items, &get_time) {
        items.sort_unstable_by_key(get_time);
    }
}

/// An insertion sort that aborts after a linear number of moves, so that it never takes quadratic time. Returns whether
/// `items` are sorted.
#[inline]
pub fn try_insertion_sort<T: Copy>(items: &mut [T], get_time: impl Fn(&T) -> Time) -> bool {
    const MAX_MOVES_PER_ITEM: usize = 24;
    // Extra budget, so that disorder among the first items does not abort the sort.
    let initial_allowance = items.len().min(4_096);
    let mut move_count = 0;
    for source_index in 1..items.len() {
        let item = items[source_index];
        let mut target_index = source_index;
        while target_index > 0 && get_time(&items[target_index - 1]) > get_time(&item) {
            items[target_index] = items[target_index - 1];
            target_index -= 1;
        }
        items[target_index] = item;
        move_count += source_index - target_index;
        if move_count > MAX_MOVES_PER_ITEM * (source_index + initial_allowance) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_local_disorder_and_aborts_on_reversed_input() {
        let mut times = [2, 1, 4, 3, 5];
        assert!(try_insertion_sort(&mut times, |time| *time));
        assert_eq!(times, [1, 2, 3, 4, 5]);
        assert!(!try_insertion_sort(&mut Vec::from_iter((0..1_000).rev()), |time| *time));
    }
}
