//! Gates as JUnit XML, with a test suite for each scenario and a test case for each gate.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use stopsell_core::error::{Context, Error, INTERNAL_ERROR, Result};
use stopsell_core::format::escape_unprintable;

use super::gates::describe_gates;
use super::model::gates::{GateModel, GateStatus, GatesModel};
use crate::backtest::Backtest;

/// Identifies a JUnit file that stopsell wrote. It occurs near the start.
pub const FILE_SIGNATURE: &str = "<testsuites name=\"stopsell\"";

/// `scenarios` has each scenario's name, with its backtest or the error that prevented one.
pub fn render_xml<'a>(
    scenarios: impl IntoIterator<Item = (&'a str, Result<&'a Backtest, &'a Error>)>,
) -> Result<String> {
    let mut report = Report::new("stopsell");
    for (scenario_name, result) in scenarios {
        let mut suite = TestSuite::new(escape_unprintable(scenario_name));
        let error_message = match result {
            Ok(backtest) => {
                let gates = GatesModel::new(backtest);
                suite.add_test_cases(gates.results.iter().map(build_gate_test_case));
                gates.results.iter().all(|gate| gate.status == GateStatus::Skipped).then(|| describe_gates(&gates))
            }
            Err(error) => Some(error.to_string()),
        };
        // Without this test case, CI would show a suite in which no gate was evaluated as passing.
        suite.add_test_cases(error_message.map(|message| {
            build_test_case("gates", scenario_name, TestCaseStatus::non_success(NonSuccessKind::Error), &message)
        }));
        report.add_test_suite(suite);
    }
    report.to_string().context(INTERNAL_ERROR, "cannot serialize the JUnit report")
}

fn build_gate_test_case(gate: &GateModel<'_>) -> TestCase {
    let status = match gate.get_effective_status() {
        GateStatus::Pass => TestCaseStatus::success(),
        GateStatus::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        GateStatus::Unknown | GateStatus::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        GateStatus::Skipped => TestCaseStatus::skipped(),
    };
    let name = format!("{} is {}", gate.source.gate.format_subject(), gate.source.gate.format_limit());
    let remedy = gate.source.get_remedy().map_or_default(|remedy| format!(", which is inconclusive; {remedy}"));
    build_test_case(&name, gate.rule_set, status, &format!("actual: {}{remedy}", gate.source.format_actual()))
}

fn build_test_case(name: &str, class_name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    // Some CI servers show the `message` attribute, and GitLab shows the element's body.
    status.set_message(escape_unprintable(message)).set_description(escape_unprintable(message));
    let mut test_case = TestCase::new(escape_unprintable(name), status);
    test_case.set_classname(escape_unprintable(class_name)).set_system_out(escape_unprintable(message));
    test_case
}
