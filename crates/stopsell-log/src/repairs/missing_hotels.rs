//! Clears the hotels that `log.missing` lists.

use stopsell_core::column_role::ColumnRole;

use crate::store::{Log, NULL_LABEL_CODE};

pub fn clear_missing_hotels(log: &mut Log, missing_values: &[String]) {
    let Ok(label_index) = log.find_label_index(ColumnRole::Hotel.name()) else { return };
    let hotels = &log.labels[label_index].values;
    for hotel_code in missing_values.iter().filter_map(|value| hotels.find_code(value.as_bytes())) {
        let codes = log.label_codes.iter_mut().skip(label_index).step_by(log.labels.len());
        codes.filter(|code| **code == hotel_code).for_each(|code| *code = NULL_LABEL_CODE);
    }
}
