//! Shared fixtures: a temporary directory in which to run the binary, assertions on its output, and small logs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

/// 2026-01-01T00:00:00Z, in seconds.
pub const START_SECONDS: i64 = 1_767_225_600;
pub const CSV_LOG_YAML: &str = "log: { path: log.csv, outcome: { column: status, success: [ok] } }\n";
pub const SIMULATED_LOG_YAML: &str =
    "log: { simulate: { seed: 3, rows: 60000, days: 40, providers: 6, hotels: 60 } }\n";
pub const PROVIDER_RULE: &str = "{ scope: provider, when: { errors: 3, error_rate: 40%, within: 1h }, block_for: 30m }";
pub const PROVIDER_HOTEL_RULE: &str =
    "{ scope: provider-hotel, when: { errors: 2, error_rate: 50%, within: 6h }, block_for: 6h }";

pub fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Formats the `rule_sets:` setting from each rule set's name and rules.
pub fn format_rule_sets(rule_sets: &[(&str, &str)]) -> String {
    rule_sets.iter().fold("rule_sets:\n".to_owned(), |yaml, (name, rules)| {
        format!("{yaml}  - {{ name: {name}, rules: [{rules}] }}\n")
    })
}

pub fn format_default_rule_sets() -> String {
    format_rule_sets(&[
        ("provider", PROVIDER_RULE),
        ("pair", PROVIDER_HOTEL_RULE),
        ("both", &format!("{PROVIDER_RULE}, {PROVIDER_HOTEL_RULE}")),
    ])
}

pub fn format_timestamp(microseconds: i64) -> String {
    chrono::DateTime::from_timestamp_micros(microseconds).unwrap().format("%FT%T%.6fZ").to_string()
}

pub fn to_f64(json: &Value) -> f64 {
    json.as_f64().unwrap_or_else(|| panic!("{json} is not a number"))
}

/// Parses CSV into one map per row, keyed by column name.
pub fn parse_csv(text: &str) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// The codes of a JSON result's `diagnostics`, in order.
#[track_caller]
pub fn list_diagnostic_codes(result: &Value) -> Vec<&str> {
    let diagnostics = result["diagnostics"].as_array().expect("every result has `diagnostics`");
    diagnostics.iter().map(|diagnostic| diagnostic["code"].as_str().unwrap()).collect()
}

/// Whether a JSON result has a diagnostic with this code. It panics on an undeclared code, so that an assertion of
/// absence cannot outlive the code.
#[track_caller]
pub fn has_diagnostic(result: &Value, code: &str) -> bool {
    assert!(stopsell::Code::list_all().iter().any(|declared| declared.name() == code), "`{code}` is not declared");
    list_diagnostic_codes(result).contains(&code)
}

pub struct TestDir(tempfile::TempDir);

pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl TestDir {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Creates a directory that contains `scenario` as `s.yaml`.
    pub fn with_scenario(scenario: impl AsRef<[u8]>) -> Self {
        let directory = Self::new();
        directory.write_file("s.yaml", scenario);
        directory
    }

    pub fn join_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.join_path(name).parent().unwrap()).unwrap();
        fs::write(self.join_path(name), content).unwrap();
        self
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.join_path(name)).unwrap()
    }

    /// The name and content of each file in a directory.
    pub fn read_directory(&self, name: &str) -> std::collections::BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.join_path(name)).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
    }

    pub fn run_cli(&self, arguments: &str) -> CommandOutput {
        self.run_cli_with_stdin(arguments, b"")
    }

    pub fn run_cli_with_stdin(&self, arguments: &str, input: &[u8]) -> CommandOutput {
        self.run_command(Command::new(env!("CARGO_BIN_EXE_stopsell")).args(arguments.split(' ')), input)
    }

    pub fn run_command(&self, command: &mut Command, input: &[u8]) -> CommandOutput {
        let mut child = command
            .current_dir(&self.0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        CommandOutput { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn run_cli_json(&self, arguments: &str) -> Value {
        self.run_cli(&format!("{arguments} --format json --no-report")).assert_status(0).parse_json()
    }

    /// Writes a simulated `log.csv`, which [`CSV_LOG_YAML`] reads.
    pub fn simulate_log(&self, row_count: u32) -> &Self {
        self.run_cli(&format!("simulate log.csv --seed 3 --rows {row_count} --days 40 --providers 6 --hotels 60"))
            .assert_status(0);
        self
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_stdout_contains(self, parts: &[&str]) -> Self {
        parts
            .iter()
            .for_each(|part| assert!(self.stdout.contains(part), "no `{part}` in:\n{}\n{}", self.stdout, self.stderr));
        self
    }

    /// Asserts that the command failed with this diagnostic code.
    #[track_caller]
    pub fn assert_error_code(self, code: &str) -> Self {
        self.assert_stderr_contains(&[&format!("error[{code}]: ")]).assert_status(2)
    }

    /// For the values that a message must name, such as a column or a line number. Its wording belongs in a snapshot.
    #[track_caller]
    pub fn assert_stderr_contains(self, parts: &[&str]) -> Self {
        parts.iter().for_each(|part| assert!(self.stderr.contains(part), "no `{part}` in:\n{}", self.stderr));
        self
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Replays `calls`, such as `0x 1x 2.B 12.`, asserts that exactly the calls marked `B` are blocked, and returns the
/// rule set's JSON result. Each call is a time in seconds, then `.` for a success or `x` or `y` for an error, then
/// optionally `B`, `+latency` and `@provider/hotel`.
#[track_caller]
pub fn assert_blocked_calls(rules: &str, calls: &str) -> Value {
    assert_rule_set_blocked_calls(&format!("rules: [{rules}]"), calls)
}

/// Like [`assert_blocked_calls`], but `settings` has every setting of a rule set except its name.
#[track_caller]
pub fn assert_rule_set_blocked_calls(settings: &str, calls: &str) -> Value {
    let (mut log, mut expected) = ("time,provider,hotel,status,took\n".to_owned(), Vec::new());
    for call in calls.split_whitespace() {
        let (call, key) = call.split_once('@').unwrap_or((call, "a/1"));
        let (call, latency) = call.split_once('+').unwrap_or((call, "0"));
        let (seconds, outcome) = call.trim_end_matches('B').split_at(call.trim_end_matches('B').len() - 1);
        let time = format_timestamp(START_SECONDS * 1_000_000 + (seconds.parse::<f64>().unwrap() * 1e6).round() as i64);
        log += &format!("{time},{},{},{latency}\n", key.replace('/', ","), if outcome == "." { "ok" } else { outcome });
        expected.push(call.ends_with('B').to_string());
    }
    let latency_setting = if calls.contains('+') { "latency: { column: took, unit: s }," } else { "" };
    let log_yaml = format!(
        "log: {{ path: log.csv, {latency_setting} outcome: {{ column: status, success: [ok], error: [x, y] }} }}\n"
    );
    let directory = TestDir::with_scenario(format!(
        "{log_yaml}checks: {{ no_errors: allow }}\nrule_sets: [{{ name: it, {settings} }}]"
    ));
    // A log with no success is rejected, so one is added a year later.
    let result = directory
        .write_file("log.csv", log + "2027-01-01T00:00:00Z,other,other,ok,0\n")
        .run_cli_json("run s.yaml --decisions out.csv");
    let decisions: Vec<_> =
        parse_csv(&directory.read_file("out.csv")).iter().map(|row| row["blocked_by_it"].clone()).collect();
    assert_eq!(decisions[..expected.len()], expected, "{calls}");
    result["rule_sets"][0].clone()
}
