//! Estimates of what a log does not record: provider availability, the behaviour of displaced sessions, and the
//! traffic that a live rule set blocked.

pub(crate) mod availability;
pub(crate) mod customers;
pub(crate) mod live_rule_set;
pub(crate) mod reconstruction;
