//! A search of a sorted slice whose cost depends on the result, and not on the length.

/// [`slice::partition_point`] by exponential search with a growth factor of 4: O(log result).
#[inline]
pub fn gallop_partition_point<T>(sorted: &[T], is_before: impl Fn(&T) -> bool) -> u32 {
    let mut low = 0;
    let mut high = 1;
    while high <= sorted.len() && is_before(&sorted[high - 1]) {
        low = high;
        high *= 4;
    }
    (low + sorted[low..(high - 1).min(sorted.len())].partition_point(is_before)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exponential_search_matches_binary_search() {
        for length in 0..70 {
            let values = Vec::from_iter(0..length);
            for limit in 0..=length {
                assert_eq!(gallop_partition_point(&values, |value| *value < limit), limit);
            }
        }
    }
}
