//! Scenario and rule files of an earlier release reproduce that release's metrics.

use serde_json::Value;

use crate::support::{TestDir, get_repository_path};

#[test]
fn format_1_files_reproduce_released_metrics() {
    let expected: Vec<Value> =
        serde_json::from_str(&std::fs::read_to_string(get_repository_path("tests/released/expected.json")).unwrap())
            .unwrap();
    let result =
        TestDir::new().run_cli_json(&format!("run {}", get_repository_path("tests/released/scenario.yaml").display()));
    assert_eq!(result["rule_sets"].as_array().unwrap().len(), expected.len());
    for (index, expected_metrics) in expected.iter().enumerate() {
        for (key, expected_value) in expected_metrics.as_object().unwrap() {
            assert_eq!(&result["rule_sets"][index][key], expected_value, "{key} of {}", expected_metrics["name"]);
        }
    }
    assert_eq!(result["rule_sets"][4]["rules"][0]["scope"], serde_json::json!(["provider", "hotel"]));
}
