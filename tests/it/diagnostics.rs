//! The diagnostic codes, and the reference page that is generated from their declarations.

use std::fs;

use stopsell::Code;

use crate::support::{SIMULATED_LOG_YAML, TestDir, format_rule_sets, get_repository_path};

const PAGE_HEADER: &str = "# Diagnostics

<!-- Generated from the `declare_codes!` declarations. Run `UPDATE_DOCS=1 cargo test --release diagnostics::`. -->

Every error, warning and note has a stable code, printed as `error[code]: message`. Match on the code, since messages may
change. JSON results list their warnings and notes under `diagnostics`, each with `code`, `severity` and `message`. In
Rust, see `Error::code` and `Backtest::diagnostics`; in Python, the `code` attribute of an exception.

| Code | Meaning |
|---|---|
";

fn render_reference_page() -> String {
    let render_row = |code: Code| {
        let documentation = code.documentation().replace('\n', " ").replace('|', "\\|");
        format!("| `{code}` | {documentation} |\n")
    };
    PAGE_HEADER.to_owned() + &Code::list_all().into_iter().map(render_row).collect::<String>()
}

#[test]
fn codes_are_unique_and_snake_case() {
    let codes = Code::list_all();
    for [left, right] in codes.array_windows() {
        assert_ne!(left.name(), right.name());
    }
    for code in codes {
        assert!(code.name().bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')), "{code}");
    }
}

#[test]
fn reference_page_matches_the_declarations() {
    let path = get_repository_path("docs/diagnostics.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, render_reference_page()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == render_reference_page(), "run this test with UPDATE_DOCS=1");
}

#[test]
fn double_verbose_prints_the_stages_and_the_replay_path() {
    let rule = "{ scope: provider, when: { errors: 3 }, block_for: 1h }";
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("a", rule)]));
    let single_output = directory.run_cli("run s.yaml --no-report -v").assert_status(0);
    let double_output = directory.run_cli("run s.yaml --no-report -vv").assert_status(0);
    assert_eq!(directory.run_cli("run s.yaml --no-report").stderr, "");
    assert_eq!(double_output.stdout, single_output.stdout);
    double_output.assert_stderr_contains(&["read", "replay", "lazy", "time.busy="]);
}
