//! The `simulate` command and its flags.

use std::path::PathBuf;

use stopsell_core::error::Result;
use stopsell_core::format::format_count_with_noun;
use stopsell_core::units::Fraction;
use stopsell_log::simulate::{SessionBehavior, Simulation};

use super::console::Console;
use super::outputs;

#[derive(clap::Args)]
pub struct SimulateArgs {
    /// A .csv, .csv.gz or .parquet file
    out: PathBuf,
    /// The same seed always gives the same log
    #[arg(long, default_value_t = Simulation::default().seed)]
    seed: u64,
    /// The number of transactions
    #[arg(long, default_value_t = Simulation::default().rows)]
    rows: u64,
    /// The length of the log, which starts on 1 January 2026
    #[arg(long, default_value_t = Simulation::default().days)]
    days: u64,
    /// The number of providers; a few carry most of the traffic
    #[arg(long, default_value_t = Simulation::default().providers)]
    providers: u64,
    /// The number of hotels
    #[arg(long, default_value_t = Simulation::default().hotels)]
    hotels: u64,
    /// The maximum number of providers that sell one hotel
    #[arg(long, default_value_t = Simulation::default().offers)]
    offers: u64,
    /// Overwrite the file if it exists
    #[arg(long)]
    force: bool,

    /// Write customers' sessions: quotes, retries and bookings. Each flag below implies it
    #[arg(long, help_heading = "Customers")]
    sessions: bool,
    /// Search every provider of a hotel at once, then prebook and book the cheapest offer
    #[arg(long, help_heading = "Customers")]
    parallel: bool,
    /// With --parallel, the share who take another offer if the cheapest provider fails [default: 80%]
    #[arg(long, value_name = "SHARE", value_parser = Fraction::parse_share, requires = "parallel", help_heading = "Customers")]
    accept: Option<Fraction>,
    /// The share who book after a successful quote or prebook call [default: 30%]
    #[arg(long, value_name = "SHARE", value_parser = Fraction::parse_share, help_heading = "Customers")]
    book: Option<Fraction>,
    /// The share who try the same provider again after an error [default: 30%]
    #[arg(long, value_name = "SHARE", value_parser = Fraction::parse_share, help_heading = "Customers")]
    retry: Option<Fraction>,
    /// The share of the rest who try the hotel's next provider [default: 50%]
    #[arg(long, value_name = "SHARE", value_parser = Fraction::parse_share, help_heading = "Customers")]
    switch: Option<Fraction>,
}

impl SimulateArgs {
    pub fn run_simulate(&self, console: &Console) -> Result<()> {
        let Self { seed, rows, days, providers, hotels, offers, parallel, accept, book, retry, switch, .. } = *self;
        let defaults = SessionBehavior::default();
        let sessions = (self.sessions || parallel || book.or(retry).or(switch).is_some()).then_some(SessionBehavior {
            parallel,
            accept: accept.unwrap_or(defaults.accept),
            book: book.unwrap_or(defaults.book),
            retry: retry.unwrap_or(defaults.retry),
            switch: switch.unwrap_or(defaults.switch),
        });
        let simulation = Simulation { seed, rows, days, providers, hotels, offers, sessions };
        crate::simulate::write_log(&simulation, &self.out, outputs::select_overwrite_policy(self.force), console)?;
        console.print_info(format_args!(
            "Wrote {} to {}.",
            format_count_with_noun(rows, "simulated transaction"),
            self.out.display()
        ));
        Ok(())
    }
}
