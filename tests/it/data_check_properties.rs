//! Seeded properties of the data checks: no sound log is rejected, and no corrupt log gives a wrong verdict.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::generated_log::{GeneratedLog, GeneratedRow, LogShape, create_directory};
use crate::support::{CommandOutput, to_f64};

const SEED_COUNT: u64 = 40;
const DAY: i64 = 86_400_000;
const CORRUPTION_COUNT: u64 = 10;

/// A log with a heavy tail, refunds, an id that lives for weeks and a seasonal gap, each of a random size.
fn generate_sound_log(seed: u64) -> GeneratedLog {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(!seed);
    let shape = LogShape { duration: random.random_range(5..60) * DAY, tail_index: random.random_range(1.2..3.0) };
    let (refund_share, agency_share) = (random.random_range(0.0..0.01), random.random_range(0.0..0.03));
    let (gap_index, gap_duration) = (random.random_range(1..6_000), random.random_range(0..400) * DAY);
    let clock_step = [1, 1_000, 60_000][random.random_range(0..3)];
    GeneratedLog::new(seed, shape).edit_rows(|index, row| {
        row.time += if index < gap_index { 0 } else { gap_duration } - row.time % clock_step;
        row.revenue =
            if random.random_bool(refund_share) { -random.random_range(20.0..300.0_f64).round() } else { row.revenue };
        row.extra = if random.random_bool(agency_share) { "agency".to_owned() } else { format!("s{}", index / 2) };
    })
}

/// The files of `log` after one kind of corruption, which `seed` selects.
fn corrupt_log(log: &GeneratedLog, seed: u64) -> Vec<GeneratedLog> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (stride, start) = (random.random_range(3..200), random.random_range(500..4_000));
    let edit_rows = |edit: &dyn Fn(usize, &mut GeneratedRow)| vec![log.clone().edit_rows(edit)];
    let set_amounts = |amount: f64, stride: usize| {
        edit_rows(&|index, row| row.revenue = if index % stride == 1 { amount } else { row.revenue })
    };
    let overlap = log.slice_rows(start..start + 1_000);
    match seed % CORRUPTION_COUNT {
        0 => set_amounts(999_999_999.0, stride),
        1 => set_amounts(random.random_range(1e9..1e10_f64).round(), 1_000),
        2 => set_amounts(-9_999.0, stride),
        3 => vec![GeneratedLog::merge([log, &log.filter_rows(GeneratedRow::is_error)])],
        4 => vec![GeneratedLog::merge([log, &log.filter_rows(|row| row.hotel.ends_with('7'))])],
        5 => vec![log.clone(), overlap],
        6 => vec![log.clone(), overlap.edit_rows(|_, row| row.time -= row.time % 60_000)],
        7 => edit_rows(&|index, row| row.status = if index > start && !row.is_error() { "booked" } else { row.status }),
        8 => edit_rows(&|index, row| {
            row.provider = if index > start { row.provider.to_uppercase() } else { row.provider.clone() }
        }),
        _ => edit_rows(&|index, row| row.time *= i64::from(index % stride != 0)),
    }
}

fn compare_with_gates(files: &[GeneratedLog], gates: &str) -> CommandOutput {
    let directory = create_directory("", files);
    directory.write_file("s.yaml", format!("{}gates: [{gates}]", directory.read_file("s.yaml")));
    directory.run_cli("compare s.yaml --no-report --format json")
}

#[test]
fn sound_logs_are_never_rejected() {
    for seed in 0..SEED_COUNT {
        let log = generate_sound_log(seed);
        let settings = if seed % 2 == 0 { "session: extra" } else { "" };
        let output = create_directory(settings, [&log]).run_cli("run s.yaml --no-report --format json");
        assert_eq!(output.status, 0, "seed {seed}: {}", output.stderr);
        assert_eq!(output.parse_json()["log"]["transactions"], log.rows.len(), "seed {seed}");
    }
}

#[test]
fn corrupt_logs_never_give_a_wrong_verdict() {
    for seed in 0..SEED_COUNT {
        let log = generate_sound_log(seed);
        let corrupt_files = corrupt_log(&log, seed);
        let result = create_directory("", [&log]).run_cli_json("run s.yaml");
        let true_cost = to_f64(&result["rule_sets"][1]["lost_revenue_share"]);
        // The sound log fails the first limit and meets the second, each by a quarter.
        for (limit, wrong_status) in [(true_cost / 1.25, 0), (true_cost * 1.25, 1)] {
            let output =
                compare_with_gates(&corrupt_files, &format!("{{ metric: lost_revenue_share, max: {limit:.6} }}"));
            assert_ne!(output.status, wrong_status, "seed {seed}: {}", output.stdout);
            assert!(!output.stderr.contains("s.yaml"), "seed {seed}: {}", output.stderr);
        }
    }
}
