"""Tunes a real nginx from its own access log. It runs on loopback, in front of mock servers with scripted outages."""

import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

testbed = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benches" / "nginx_testbed.py")))
# With no retries, each error reaches a client, and the present settings are too lenient to stop any.
PROXY_DIRECTIVES = "proxy_next_upstream off;"
PRESENT_PARAMETERS = "max_fails=1000 fail_timeout=10s"
SCENARIO = """
log: { path: access.log, preset: nginx, recorded_behind: nginx }
rule_sets: [nginx.conf]
"""


def test_settings_tuned_from_a_real_log_are_accepted_by_nginx(run_cli, tmp_path):
    outages = [testbed.Outage(0, 1, 6, 1.0), testbed.Outage(1, 7, 12, 1.0), testbed.Outage(2, 14, 18, 1.0)]
    workload = testbed.Workload(18, 60, 0.0, outages, closes_connection=True)
    config_path = testbed.write_config(tmp_path, testbed.format_upstream(PRESENT_PARAMETERS), PROXY_DIRECTIVES)
    measurement = testbed.run_workload(config_path, workload, seed=1)
    (tmp_path / "s.yaml").write_text(SCENARIO)

    result = run_cli("tune", "s.yaml", "--out", "tuned")
    assert result["log"]["transactions"] == measurement.attempt_count
    assert result["log"]["errors"] == measurement.failed_attempt_count > 0
    best = result["best"]
    assert best["guards"] == {}
    assert best["holdout"]["failed_session_reduction"] > 0.5

    upstream = (tmp_path / "tuned" / "best.nginx.conf").read_text()
    settings = best["rules"][0]["nginx"]
    assert upstream.count(f"max_fails={settings['max_fails']} fail_timeout={settings['fail_timeout']};") == 3
    tuned_path = testbed.write_config(tmp_path / "after", upstream, PROXY_DIRECTIVES)
    command = [*testbed.build_nginx_command(tuned_path), "-t"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
