//! A service that checks a rule set before each call, and logs each decision.
//! Run it with `cargo run --release --example service`.

use stopsell::rule::RuleSet;
use stopsell::units::{MINUTE, SECOND};
use stopsell::{Decision, Live};

/// A simulated provider, which is down from the 10th minute to the 40th. A successful booking returns its revenue.
fn simulate_booking(minute: i64) -> Option<f64> {
    (!(10..40).contains(&minute)).then_some(250.0)
}

fn main() -> stopsell::Result<()> {
    let rules = RuleSet::load("rules/provider.yaml")?;
    let mut live = Live::new(&rules);
    // The scenario reads the `decision` column with `log.decision`.
    println!("minute,provider,hotel,decision,outcome");
    for minute in 0..60 {
        // A real service passes the current time, in microseconds since the Unix epoch.
        let now = minute * MINUTE;
        let Some(permit) = live.attempt(now, &[("provider", "acme"), ("hotel", "H1")]) else {
            // A blocked call is logged too, with no outcome. Offer the customer another provider.
            println!("{minute},acme,H1,{},", Decision::Blocked.as_log_value());
            continue;
        };
        let decision = permit.decision().as_log_value();
        let revenue = simulate_booking(minute);
        live.report(permit, now + 2 * SECOND, revenue, &[]);
        println!("{minute},acme,H1,{decision},{}", if revenue.is_some() { "ok" } else { "error" });
    }
    Ok(())
}
