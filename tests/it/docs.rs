//! The commands and YAML in the docs work as written.

use std::fs;
use std::process::Command;

use crate::support::{SIMULATED_LOG_YAML, TestDir, get_repository_path};

fn read_doc_pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(get_repository_path("docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let names = docs.filter(|name| name.ends_with(".md")).chain(["README.md".to_owned()]);
    names.map(|name| (name.clone(), fs::read_to_string(get_repository_path(&name)).unwrap())).collect()
}

/// The fenced blocks of one language.
fn extract_code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn copy_example_files() -> TestDir {
    let directory = TestDir::new();
    for entry in ["rules", "scenarios"]
        .iter()
        .flat_map(|name| walkdir::WalkDir::new(get_repository_path(name)))
        .map(Result::unwrap)
    {
        if entry.file_type().is_file() {
            directory.write_file(
                entry.path().strip_prefix(get_repository_path("")).unwrap().to_str().unwrap(),
                fs::read(entry.path()).unwrap(),
            );
        }
    }
    directory
}

/// In a `console` block, each `$` line runs, and each line under it is in its output.
#[cfg(unix)]
#[test]
fn console_examples_print_documented_output() {
    let binary_directory = std::path::Path::new(env!("CARGO_BIN_EXE_stopsell")).parent().unwrap();
    let path = format!("{}:{}", binary_directory.display(), std::env::var("PATH").unwrap());
    for (name, page) in read_doc_pages() {
        let directory = copy_example_files();
        for example in extract_code_blocks(&page, "console")
            .iter()
            .flat_map(|block| block.strip_prefix("$ ").unwrap().split("\n$ "))
        {
            let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
            let output = directory
                .run_command(Command::new("sh").args(["-c", command]).env("PATH", &path), b"")
                .assert_status(if expected.starts_with("error[") { 2 } else { 0 });
            for line in expected.lines().filter(|line| *line != "…") {
                assert!(
                    output.stdout.contains(line) || output.stderr.contains(line),
                    "{name}: `{command}` doesn't print `{line}`:\n{}{}",
                    output.stdout,
                    output.stderr
                );
            }
        }
    }
}

#[test]
fn documented_yaml_and_shipped_rule_files_load() {
    let directory = copy_example_files();
    let mut loaded_count = 0;
    for (name, page) in read_doc_pages() {
        for yaml in extract_code_blocks(&page, "yaml") {
            let has_key = |key: &str| yaml.lines().any(|line| line.starts_with(key));
            let path = directory.join_path("scenarios/example.yaml");
            let result = match (has_key("jobs:") || has_key("rule-gate:"), has_key("rules:"), has_key("log:")) {
                (true, ..) => continue,
                (_, true, _) => {
                    stopsell::rule::RuleSet::load(directory.write_file("example.yaml", yaml).join_path("example.yaml"))
                        .map(drop)
                }
                (.., true) => stopsell::Scenario::parse(yaml, path).map(drop),
                _ => stopsell::Scenario::parse(&format!("{SIMULATED_LOG_YAML}{yaml}"), path).map(drop),
            };
            result.unwrap_or_else(|error| panic!("{name}: {error}"));
            loaded_count += 1;
        }
    }
    assert!(loaded_count > 5);
    directory.read_directory("rules").keys().for_each(|file| {
        assert!(stopsell::rule::RuleSet::load(directory.join_path(&format!("rules/{file}"))).is_ok(), "{file}")
    });
}

#[test]
fn relative_links_resolve() {
    for (name, page) in read_doc_pages() {
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|link| !link.contains("://"))
        {
            assert!(get_repository_path(&name).parent().unwrap().join(link).exists(), "{name}: {link}");
        }
    }
}
