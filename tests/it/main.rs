//! One test binary, since each one links polars.

mod breaker;
mod compare;
mod docs;
mod edit;
mod exports;
mod guards;
mod init;
mod inspect;
mod job;
mod kinds;
mod leaks;
mod library;
mod live_rules;
mod mistakes;
mod model;
mod properties;
mod released;
mod report;
mod service;
mod settings;
mod shards;
mod stories;
mod support;
mod trust;
mod tune;
mod values;
