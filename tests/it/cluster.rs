//! A job on a cluster gives the result or the diagnostic of one process. The cluster here is in memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use stopsell::cluster::{self, Cluster, Dataset, DistributedLog, LogPart, StageOutput, TaskInput};
use stopsell::rule::{ProviderRule, Recovery, RuleSet, Trigger};
use stopsell::{Result, Scenario};

use crate::awkward_logs::{LOGS_SPLIT_BY_PROVIDER, OTHER_LOGS};
use crate::support::{CSV_LOG_YAML, CommandOutput, PROVIDER_HOTEL_RULE, PROVIDER_RULE, TestDir, format_rule_sets};

struct FileCluster(Vec<PathBuf>);

/// The messages of each partition.
struct MemoryDataset(Vec<Vec<(u32, Vec<u8>)>>);

/// Runs the tasks in reverse, since a cluster keeps no order.
fn run_stage(task: &[u8], inputs: Vec<TaskInput>) -> Result<StageOutput> {
    let outputs = inputs.into_iter().rev().map(|input| cluster::execute_task(task, input));
    let (replies, partitions) =
        outputs.map(|output| output.map(|output| (output.reply, output.messages))).collect::<Result<_>>()?;
    Ok(StageOutput { replies, dataset: Box::new(MemoryDataset(partitions)) })
}

impl Cluster for FileCluster {
    fn list_columns(&self) -> Vec<String> {
        Vec::new()
    }

    fn read_parts(&self, task: &[u8], _: Option<&[String]>) -> Result<StageOutput> {
        let parts = self.0.iter().map(|path| LogPart::File { name: path.clone(), path: path.clone() });
        run_stage(task, (0..).zip(parts).map(|(index, part)| TaskInput::Part(index, part)).collect())
    }
}

impl Dataset for MemoryDataset {
    fn group_by_key(&mut self, keys: &[u32]) -> Result<()> {
        let mut partitions = vec![Vec::new(); keys.len()];
        for message in self.0.drain(..).flatten() {
            partitions[keys.iter().position(|key| *key == message.0).unwrap()].push(message);
        }
        self.0 = partitions;
        Ok(())
    }

    fn transform(&self, task: &[u8]) -> Result<StageOutput> {
        let mut inputs = Vec::new();
        for partition in &self.0 {
            let mut messages_by_key = BTreeMap::<u32, Vec<Vec<u8>>>::new();
            partition.iter().for_each(|(key, message)| messages_by_key.entry(*key).or_default().push(message.clone()));
            inputs.extend(messages_by_key.into_iter().map(|(key, messages)| TaskInput::Messages(key, messages)));
        }
        run_stage(task, inputs)
    }
}

fn open_log(directory: &TestDir, name: &str) -> DistributedLog {
    let path = directory.join_path(name);
    let cluster = Arc::new(FileCluster(cluster::list_log_files(&path).unwrap()));
    DistributedLog { name: path.display().to_string(), shard_count: 5, csv_settings: BTreeMap::new(), cluster }
}

/// `@` in `arguments` is the directory.
fn run_on_cluster(directory: &TestDir, log_name: &str, arguments: &str) -> CommandOutput {
    let arguments = format!("stopsell {}", expand_paths(directory, arguments));
    let output = stopsell::cli::run_on_cluster(arguments.split(' ').map(Into::into), open_log(directory, log_name));
    CommandOutput { status: output.exit_code.into(), stdout: output.stdout, stderr: output.stderr }
}

fn expand_paths(directory: &TestDir, arguments: &str) -> String {
    arguments.replace('@', &directory.join_path("").display().to_string())
}

#[test]
fn awkward_logs_give_the_result_or_diagnostic_of_one_process() {
    const COMMAND: &str = "run @s.yaml --no-report --format json";
    for log in LOGS_SPLIT_BY_PROVIDER.iter().chain(OTHER_LOGS) {
        let directory = log.write_files();
        let expected = directory.run_cli(&expand_paths(&directory, COMMAND));
        let actual = run_on_cluster(&directory, "log", COMMAND);
        assert_eq!((&actual.stdout, &actual.stderr), (&expected.stdout, &expected.stderr), "{}", log.name);
        // This limit divides the log into three chunks for the data checks.
        let chunked = run_on_cluster(&directory, "log", &format!("{COMMAND} --max-memory 200KB"));
        assert_eq!(chunked.stdout, expected.stdout, "{} in chunks: {}", log.name, chunked.stderr);
        for output in [expected, chunked] {
            _ = match log.error_code {
                Some(code) => output.assert_error_code(code),
                None => output.assert_status(0),
            };
        }
    }
}

#[test]
fn reports_match_one_process() {
    let grid = PROVIDER_HOTEL_RULE.replace("errors: 2", "errors: { try: [2, 3] }");
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}rule_sets: [pair.yaml]\ngates: [{{ metric: recall, min: 99% }}]\ntune: {{ rules: [{grid}] }}"
    ));
    directory.simulate_log(20_000).write_file("pair.yaml", format!("rules: [{PROVIDER_HOTEL_RULE}]"));
    directory.write_file("provider.yaml", format!("rules: [{PROVIDER_RULE}]"));
    for (index, command) in ["compare @s.yaml --by stage --baseline @provider.yaml", "tune @s.yaml"].iter().enumerate()
    {
        let expected = directory.run_cli(&expand_paths(&directory, &format!("{command} --out single{index}")));
        let actual = run_on_cluster(&directory, "log.csv", &format!("{command} --out @cluster{index}"));
        assert_eq!(actual.assert_status(expected.status).stdout, expected.stdout);
        let [expected, actual] = ["single", "cluster"].map(|name| directory.read_directory(&format!("{name}{index}")));
        assert!(actual == expected, "{command}");
    }
}

#[test]
fn jobs_that_need_one_process_are_rejected() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    run_on_cluster(directory.simulate_log(500), "log.csv", "run @s.yaml --decisions @out.csv --no-report")
        .assert_error_code("unshardable");
    run_on_cluster(&directory, "log.csv", "run @s.yaml --log @log.csv").assert_error_code("invalid_argument");

    let mut scenario = Scenario::load(directory.join_path("s.yaml")).unwrap();
    scenario.set_distributed_log(open_log(&directory, "log.csv"));
    assert_eq!(scenario.read_log(&stopsell::Silent).unwrap_err().code().name(), "distributed_log");
    let rule =
        ProviderRule::new(Trigger { consecutive_errors: 3, ..Trigger::default() }, Recovery::after(1000)).unwrap();
    scenario.rule_sets.push(RuleSet::new("in code", rule));
    assert_eq!(scenario.run().unwrap_err().code().name(), "unshardable");
}
