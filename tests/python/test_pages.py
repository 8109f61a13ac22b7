"""Browser tests of report.html and tune.html, loaded in Chromium from file URLs."""

import csv
import datetime
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

HTML_INJECTION = '</script><img src=x onerror="window.ran=1">&amp;'
PHONE_VIEWPORT = {"width": 375, "height": 700}
START = datetime.datetime(2026, 3, 1)


def build_rule_set(name, scope, errors):
    return {"name": name, "rules": [{"scope": scope, "when": {"errors": errors, "within": "30m"}, "block_for": "1h"}]}


def run_stopsell(directory, *arguments):
    command = [os.environ["STOPSELL"], *arguments, "s.yaml", "--out=out", "--format=json"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def write_scenario(directory, rows, rule_sets):
    with (directory / "log.csv").open("w", newline="", encoding="utf-8") as file:
        log = csv.writer(file)
        log.writerow(["time", "provider", "hotel", "outcome", "revenue"])
        for second, provider, hotel, is_error in rows:
            time = START + datetime.timedelta(seconds=second)
            log.writerow([f"{time.isoformat()}Z", provider, hotel, "error" if is_error else "ok", 100])
    log = {"path": "log.csv", "outcome": {"success": ["ok"], "error": ["error"]}}
    (directory / "s.yaml").write_text(json.dumps({"name": HTML_INJECTION, "log": log, "rule_sets": rule_sets}))


def generate_outage_rows():
    """Yields ten days of rows for four providers. Two of them fail for three hours a day."""
    rng = random.Random(1)
    outage_starts = {HTML_INJECTION: 3, "acme": 14}
    for second in range(0, 10 * 86400, 20):
        provider = rng.choice([HTML_INJECTION, "acme", "globex", "initech"])
        is_down = 0 <= second // 3600 % 24 - outage_starts.get(provider, 99) < 3
        hotel = rng.choice([HTML_INJECTION, *(f"H{index}" for index in range(9))])
        yield second, provider, hotel, rng.random() < (0.8 if is_down else 0.02)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")
    guarded_rule_set = build_rule_set(HTML_INJECTION, "provider-hotel", 2) | {
        "guards": {"budget": {"max": "20%", "over": "2d"}}
    }
    write_scenario(directory, generate_outage_rows(), [build_rule_set("quick", "provider", 5), guarded_rule_set])
    run_stopsell(directory, "run")
    run_stopsell(directory, "tune", "--budget=2%")
    return directory / "out"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A browser page that fails the test on any error, console message or non-navigation request."""
    page = browser.new_page(offline=True, viewport={"width": 1400, "height": 900})
    errors = []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
    yield page
    assert errors == []
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 1]
    page.close()


def get_table_rows(page, section_id):
    rows = page.locator(f"#{section_id} tbody tr:visible")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def read_csv_rows(path: Path, rule_set_name):
    with path.open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["rule_set"] == rule_set_name]


def test_rule_set_selector_shows_selected_metrics(page, output_directory):
    page.goto((output_directory / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text(HTML_INJECTION)
    page.get_by_label("Rule set").focus()
    for key, name in [("Home", "quick"), ("ArrowDown", HTML_INJECTION)]:
        page.keyboard.press(key)
        expect(page.locator("p.finding:visible")).to_contain_text(name)
        displayed_blocked_errors = {row[0]: row[5].replace(",", "") for row in get_table_rows(page, "providers")}
        assert displayed_blocked_errors == {
            row["provider"]: row["blocked_errors"] for row in read_csv_rows(output_directory / "by-provider.csv", name)
        }


def test_table_sorts_numerically_and_keeps_filter_across_rule_sets(page, output_directory):
    page.goto((output_directory / "report.html").as_uri())
    heading = page.locator("#pairs").get_by_role("button", name="Blocked")
    for is_descending in [True, False]:
        heading.press("Enter")
        blocked = [int(row[2].replace(",", "")) for row in get_table_rows(page, "pairs")]
        assert len(set(blocked)) > 5
        assert blocked == sorted(blocked, reverse=is_descending)
    page.get_by_label("Search the pairs").fill("h7 <IMG")
    for index in ["0", "1"]:
        page.get_by_label("Rule set").select_option(index)
        assert [row[:2] for row in get_table_rows(page, "pairs")] == [[HTML_INJECTION, "H7"]]


def test_chart_tooltips_respond_to_mouse_and_keyboard(page, output_directory):
    page.goto((output_directory / "report.html").as_uri())
    result = json.loads((output_directory / "result.json").read_text())["rule_sets"][1]
    page.get_by_label("Precision and recall").locator("[data-hint]").nth(1).hover()
    expect(page.locator("#hint")).to_contain_text(f"{HTML_INJECTION} Precision: {result['precision']:.1%}")
    page.mouse.move(0, 0)
    page.keyboard.press("Tab")
    page.get_by_role("figure", name="Error rate over time").press("ArrowRight")
    expect(page.locator("#hint")).to_contain_text("From 2026-03-01 00:00:00")


def test_budget_usage_chart_requires_budget_guard(page, output_directory):
    page.goto((output_directory / "report.html").as_uri())
    chart = page.get_by_role("figure", name="Budget usage")
    page.get_by_label("Rule set").select_option("0")
    expect(chart).to_have_count(0)
    page.get_by_label("Rule set").select_option("1")
    expect(chart).to_contain_text("budget: 20%")
    chart.locator("[data-hint]").last.hover()
    expect(page.locator("#hint")).to_contain_text("Until 2026-03-11 00:00:00 Spent: ")


def test_incident_dialog_shows_chart_and_evidence(page, output_directory):
    page.goto((output_directory / "report.html").as_uri())
    page.get_by_label("Rule set").select_option("0")
    assert (
        len(get_table_rows(page, "incidents"))
        == len((output_directory / "incidents.csv").read_text().splitlines()) - 1
        >= 18
    )
    page.get_by_label("Search the incidents").fill("<img caught")
    open_button = page.locator("#incidents tbody button:visible").first
    open_button.press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("svg").first).to_contain_text("“quick” blocked after")
    expect(dialog.locator("li").first).to_contain_text(f"blocked {HTML_INJECTION} on 5 errors in")
    dialog.locator("[data-hint]").nth(3).hover()
    expect(dialog.locator("#hint")).to_contain_text("transactions")
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    expect(open_button).to_be_focused()


def test_slider_shows_best_rule_set_per_budget(page, output_directory):
    page.goto((output_directory / "tune.html").as_uri())
    visible_panel = page.locator("[data-budget]:visible")
    assert yaml.safe_load(visible_panel.locator("pre").text_content()) == yaml.safe_load(
        (output_directory / "best.yaml").read_text()
    )
    slider = page.get_by_role("slider")
    expect(slider).to_have_attribute("aria-valuetext", "2%")
    slider.press("Home")
    rule_files = set()
    for budget in page.locator(".ticks span").all_text_contents():
        expect(visible_panel.locator(".finding")).to_contain_text(f"ithin {budget}")
        rule_files.update(visible_panel.locator("pre").all_text_contents())
        slider.press("ArrowRight")
    assert len(rule_files) > 1


def test_slider_stop_has_rule_file_of_that_budget(page, output_directory, tmp_path):
    for name in ["s.yaml", "log.csv"]:
        shutil.copy(output_directory.parent / name, tmp_path)
    run_stopsell(tmp_path, "tune", "--budget=1%")
    page.goto((output_directory / "tune.html").as_uri())
    page.get_by_role("slider").press("ArrowLeft")
    rule_set = yaml.safe_load(page.locator("[data-budget='1%']:visible pre").text_content())
    assert rule_set["guards"] == yaml.safe_load((tmp_path / "out/best.yaml").read_text())["guards"]
    assert rule_set["guards"]["budget"]["max"] == "1%"


def test_sensitivity_chart_and_table_have_every_step(page, output_directory):
    page.goto((output_directory / "tune.html").as_uri())
    row_count = 1 + len(json.loads((output_directory / "tune.json").read_text())["best"]["sensitivity"])
    expect(page.get_by_role("figure", name="Sensitivity").locator("[data-hint]")).to_have_count(row_count)
    expect(page.locator("h2:has-text('Sensitivity') + div tbody tr")).to_have_count(row_count)


def test_slider_moves_frontier_marker(page, output_directory):
    page.goto((output_directory / "tune.html").as_uri())
    slider = page.get_by_role("slider")
    layer = page.locator(".layer:visible")
    marker_boxes = []
    for key in ["Home", "End"]:
        slider.press(key)
        expect(layer).to_have_text(f"within {slider.get_attribute('aria-valuetext')}")
        marker_boxes.append(layer.locator("circle").bounding_box())
    min_budget_marker, max_budget_marker = marker_boxes
    assert min_budget_marker["x"] < max_budget_marker["x"]
    assert min_budget_marker["y"] > max_budget_marker["y"]


@pytest.mark.parametrize("name", ["report.html", "tune.html"])
def test_page_fits_phone_viewport(page, output_directory, name):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto((output_directory / name).as_uri())
    overflow_script = "figures => figures.map(figure => figure.scrollWidth > figure.clientWidth)"
    figures = page.locator("figure:visible")
    assert not any(figures.evaluate_all(overflow_script))
    figures.first.get_by_role("button", name="Enlarge").click()
    assert figures.evaluate_all(overflow_script)[0]
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


@pytest.mark.parametrize(("name", "result_name"), [("report.html", "result.json"), ("tune.html", "tune.json")])
def test_slide_heads_the_page(page, output_directory, name, result_name):
    page.goto((output_directory / name).as_uri())
    recommendation = json.loads((output_directory / result_name).read_text())["recommendation"]
    slide = page.locator("main > :first-child svg").first
    expect(slide).to_contain_text(recommendation["title"][:12])
    size = slide.bounding_box()
    assert size["width"] / size["height"] == pytest.approx(16 / 9, abs=0.01)


def leave_and_go_back(page, output_directory):
    page.goto((output_directory / ("tune.html" if page.url.endswith("report.html") else "report.html")).as_uri())
    page.go_back()


def test_selector_and_search_apply_after_back(page, output_directory):
    page.goto((output_directory / "report.html").as_uri())
    selector = page.get_by_label("Rule set")
    index = str(1 - int(selector.input_value()))
    selector.select_option(index)
    page.get_by_label("Search the providers").fill("acme")
    expected_rows = get_table_rows(page, "providers")
    leave_and_go_back(page, output_directory)
    expect(selector).to_have_value(index)
    expect(page.locator("section[data-set]:visible")).to_have_attribute("data-set", index)
    assert get_table_rows(page, "providers") == expected_rows


def test_slider_applies_after_back(page, output_directory):
    page.goto((output_directory / "tune.html").as_uri())
    page.get_by_role("slider").press("Home")
    leave_and_go_back(page, output_directory)
    expect(page.get_by_role("slider")).to_have_value("0")
    expect(page.locator("[data-budget]:visible")).to_have_attribute("data-budget", "0.5%")


def test_sorting_scrolls_to_first_row(page, output_directory):
    page.goto((output_directory / "report.html").as_uri())
    scroll_area = page.locator("#pairs .scrolls")
    assert scroll_area.evaluate("area => (area.scrollTop = 200, area.scrollTop)") > 0
    page.locator("#pairs").get_by_role("button", name="Blocked").click()
    assert scroll_area.evaluate("area => area.scrollTop") == 0


def test_copy_button_copies_rule_file_and_resets(page, output_directory):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto((output_directory / "tune.html").as_uri())
    button = page.locator(".copy:visible")
    button.click()
    expect(button).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == (output_directory / "best.yaml").read_text()
    expect(button).to_have_text("Copy the YAML")


def test_first_column_stays_in_view_on_phone(page, output_directory):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto((output_directory / "report.html").as_uri())
    cell = page.locator("#providers tbody:visible td").first
    left = cell.bounding_box()["x"]
    assert page.locator("#providers .scrolls").evaluate("area => (area.scrollLeft = 200, area.scrollLeft)") > 100
    assert cell.bounding_box()["x"] == left


def test_first_tap_shows_tooltip_on_phone(browser, output_directory):
    with browser.new_context(offline=True, viewport=PHONE_VIEWPORT, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.goto((output_directory / "report.html").as_uri())
        mark = page.get_by_label("Precision and recall").locator("[data-hint]").first
        mark.scroll_into_view_if_needed()
        # The tap takes the focus from this chart.
        page.locator("figure").first.evaluate("figure => figure.focus({ preventScroll: true })")
        page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
        mark.tap()
        expect(page.locator("#hint")).to_contain_text("quick Precision:")


def test_incident_dialog_lists_block_that_gives_time_to_block(page, tmp_path):
    # Blocks of pairs start sooner and avoid more errors, but an outage is timed by the block of its provider.
    rule_set = build_rule_set("both", "provider-hotel", 2)
    rule_set["rules"].append({"scope": "provider", "when": {"errors": 12, "within": "3h"}, "block_for": "1m"})
    write_scenario(tmp_path, generate_outage_rows(), [rule_set])
    run_stopsell(tmp_path, "run")
    page.goto((tmp_path / "out/report.html").as_uri())
    page.locator("#incidents tbody button").first.click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("heading")).to_contain_text("“both”")
    expect(dialog.locator("li:has(b)")).to_contain_text("rule “provider” blocked")


def test_oversized_report_is_truncated_with_notice(page, tmp_path):
    # Each `&` is escaped to five bytes in HTML.
    padding = "&" * 250
    rows = [(row, f"{row // 4}{padding}", f"{row // 4}{padding}", row % 4 < 3) for row in range(20_000)]
    write_scenario(tmp_path, rows, [build_rule_set(f"{index}{padding}", "provider-hotel", 2) for index in range(14)])
    run_stopsell(tmp_path, "run")
    report = tmp_path / "out/report.html"
    assert report.stat().st_size < 5_000_000
    page.goto(report.as_uri())
    expect(page.get_by_text("of 14 rule sets. The CSV files")).to_be_visible()
    visible_row_count = len(get_table_rows(page, "pairs"))
    expect(page.locator("#pairs .aside:visible")).to_contain_text(f"5,000 pairs. Only the {visible_row_count} with")
