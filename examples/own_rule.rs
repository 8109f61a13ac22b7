//! Backtests a user-defined rule with the built-in rules: `cargo run --release --example own_rule`.

use stopsell::Scenario;
use stopsell::rule::{Attempt, Batch, Block, BlockingRule, RuleSet, RuleState, Status, Wiring};
use stopsell::units::{MINUTE, SECOND, Time};

/// Blocks a provider for 5 minutes after a call that takes over 20 seconds.
struct SlowCall(Wiring);

impl BlockingRule for SlowCall {
    fn wiring(&self) -> &Wiring {
        &self.0
    }

    fn describe(&self) -> String {
        "blocks a provider for 5 minutes after a call slower than 20 seconds".to_owned()
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(BlockedUntil(Vec::new()))
    }
}

/// The last blocked instant of each key.
struct BlockedUntil(Vec<Time>);

impl RuleState for BlockedUntil {
    fn add_key(&mut self, _values: &[&str]) {
        self.0.push(Time::MIN);
    }

    fn allows(&mut self, attempt: &Attempt, _started: &mut Vec<Block>) -> bool {
        attempt.time > self.0[attempt.key]
    }

    fn learn(&mut self, &Batch { key, now, outcomes, .. }: &Batch<'_>, started: &mut Vec<Block>) {
        if now > self.0[key] && outcomes.iter().any(|outcome| outcome.latency > 20 * SECOND) {
            self.0[key] = now + 5 * MINUTE;
            started.push(Block { key, start: now, end: Some(self.0[key]), cause: "slow", errors: 0, outcomes: 1 });
        }
    }

    fn status(&self, key: usize, now: Time) -> Status {
        match self.0[key] {
            until if now < until => Status::blocked(Some(until), "A call took over 20 seconds."),
            _ => Status::allowed("No recent call was slow."),
        }
    }
}

fn main() -> stopsell::Result<()> {
    let mut scenario = Scenario::load("scenarios/hotels.yaml")?;
    scenario.rule_sets.push(RuleSet::new("slow-call", SlowCall(Wiring::provider())));
    print!("{}", scenario.run()?);
    Ok(())
}
