"""The JSON Schema accepts all bundled and documented YAML, and agrees with the binary on edge cases."""

import json
import os
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/scenario.schema.json").read_text())
BUNDLED_YAML_FILES = [
    path.read_text() for directory in ("rules", "scenarios") for path in sorted((ROOT / directory).glob("*.yaml"))
]
DOCUMENTATION_TEXT = "".join(path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))])
DOCUMENTED_YAML_BLOCKS = [
    block
    for block in re.findall(r"```yaml\n(.*?)```", DOCUMENTATION_TEXT, re.DOTALL)
    if "image:" not in block and "jobs:" not in block
]


@pytest.mark.parametrize("text", BUNDLED_YAML_FILES + DOCUMENTED_YAML_BLOCKS)
def test_bundled_and_documented_yaml_matches_schema(text):
    settings = json.loads(json.dumps(yaml.safe_load(text), default=str))
    jsonschema.validate(settings if "rules" in settings else {"log": {"simulate": {}}} | settings, SCHEMA)


def format_threshold_rule(settings="", when="errors: 2", block_for="1h"):
    return f"{{ scope: provider, when: {{ {when} }}, block_for: {block_for}, {settings} }}"


VALID_RULES = [
    format_threshold_rule(when="error_rate: 0.5, within: 1h30m"),
    format_threshold_rule(when="errors: 2, last: null"),
    format_threshold_rule("delay: 0, ignore: sold_out, name: 7"),
    format_threshold_rule("only: { country: [US, null, 7] }, probation: 0", block_for="2 days"),
    "{ scope: [provider, hotel], always: [[a, 1], { provider: b, hotel: 2 }] }",
    "{ scope: provider, always: a, when: null }",
    "{ score: { column: latency_ms_guess, above: -1 } }",
    "{ scope: provider, resilience4j: { sliding-window-size: 5, waitDurationInOpenState: PT30S } }",
]
INVALID_RULES = [
    format_threshold_rule(when="erors: 2"),
    format_threshold_rule(when="within: 1h"),
    format_threshold_rule(when="errors: 0"),
    format_threshold_rule(when="errors: 1.5"),
    format_threshold_rule(when="error_rate: 50"),
    format_threshold_rule(when="error_rate: 120%"),
    format_threshold_rule(block_for="0s"),
    format_threshold_rule(block_for="5M"),
    format_threshold_rule(block_for="15"),
    format_threshold_rule("delay: -1m"),
    format_threshold_rule("always: [a]"),
    format_threshold_rule("backoff: { factor: 2 }"),
    format_threshold_rule("backoff: { factor: 0.5, max: 1d, reset_after: 1d }"),
    "{ scope: provider, when: { errors: 2 } }",
    "{ scope: country, always: [US] }",
    "{ always: [a] }",
    "{ scope: provider, resilience4j: { failureRateThreshold: 0.5 } }",
]


@pytest.mark.parametrize("rule", VALID_RULES + INVALID_RULES)
def test_schema_and_binary_accept_same_rules(rule, tmp_path):
    scenario = tmp_path / "s.yaml"
    scenario.write_text(f"log: {{ simulate: {{}} }}\nrule_sets: [{{ name: a, rules: [{rule}] }}]")
    plan_process = subprocess.run([os.environ["STOPSELL"], "run", scenario, "--plan"], capture_output=True, check=False)
    matches_schema = jsonschema.Draft202012Validator(SCHEMA).is_valid(yaml.safe_load(scenario.read_text()))
    assert (plan_process.returncode == 0, matches_schema) == (rule in VALID_RULES,) * 2, plan_process.stderr
