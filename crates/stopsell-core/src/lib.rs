//! The rules, guards and decision engine of stopsell.
//!
//! This crate starts no thread and reads no clock, and the only files that it reads are YAML configuration. Programs
//! should depend on `stopsell`, which re-exports the stable paths.

#![forbid(unsafe_code)]

mod call;
#[warn(missing_docs)]
pub mod client;
pub mod column_role;
pub mod columns;
pub mod config;
pub mod delay_queue;
#[warn(missing_docs)]
pub mod diagnostic;
pub mod dictionary;
pub mod engine;
#[warn(missing_docs)]
pub mod error;
pub mod filter;
pub mod format;
pub mod guard;
pub mod lock;
mod named_cells;
#[warn(missing_docs)]
pub mod normalization;
pub mod parse;
pub mod prefetch;
mod quote;
pub mod rule;
pub mod rule_set;
#[warn(missing_docs)]
pub mod units;
