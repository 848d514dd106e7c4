//! What `oncebox guard hook` costs for each call, beside starting `oncebox --version`.
//!
//! `cargo bench --bench hook -- [ROUNDS [HISTORY]]`. It fails if a median is over 3 times that of the start.

use std::{
    io::Write,
    process::{Command, ExitCode, Stdio},
    time::{Duration, Instant},
};

use serde_json::json;

const TARGET: f64 = 3.0;

fn time(arguments: &[&str], input: &str, status: i32) -> Duration {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox"));
    command.args(arguments).env_remove("CLAUDE_PROJECT_DIR");
    let began = Instant::now();
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let took = began.elapsed();
    assert_eq!(output.status.code(), Some(status), "{input}: {}", String::from_utf8_lossy(&output.stderr));
    took
}

fn main() -> ExitCode {
    let mut numbers = std::env::args().filter_map(|word| word.parse::<usize>().ok());
    let (rounds, history) = (numbers.next().unwrap_or(300).max(1), numbers.next().unwrap_or(10_000));
    // Not in /tmp, which may be memory.
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (project, state) = (home.path().to_str().unwrap(), home.path().join("state"));
    let (state, policy) = (state.to_str().unwrap(), format!("{project}/oncebox-guard.yaml"));
    time(&["guard", "init", "--project", project], "", 0);
    let place = ["--policy", &policy, "--state-dir", state];
    let hook = |session: &str, (tool, key, value): (&str, &str, String), status| {
        let input = json!({"session_id": session, "cwd": project, "hook_event_name": "PreToolUse",
            "tool_name": tool, "tool_input": {key: value}, "tool_use_id": "toolu_1"});
        time(&[&["guard", "hook"], &place[..]].concat(), &input.to_string(), status)
    };
    let read = |number: usize| ("Read", "file_path", format!("{project}/src/{number}.rs"));
    let edit = |number: usize| ("Edit", "file_path", format!("{project}/src/{number}.rs"));
    let search =
        |number: usize| ("Bash", "command", format!("git status && grep -rn name{number} src | head -20"));
    let wipe = |number: usize| ("Bash", "command", format!("ls src && rm -rf ../{number}"));
    time(&[&["guard", "transition", "implementation", "--session", "long"], &place[..]].concat(), "", 0);
    for number in 0..history {
        hook("long", read(rounds + number), 0);
    }

    let cases: [(&str, &dyn Fn(usize) -> Duration); 8] = [
        ("oncebox --version", &|_| time(&["--version"], "", 0)),
        ("first call, Read allowed", &|n| hook(&format!("a{n}"), read(n), 0)),
        ("first call, shell allowed", &|n| hook(&format!("b{n}"), search(n), 0)),
        ("first call, shell refused", &|n| hook(&format!("c{n}"), wipe(n), 2)),
        ("long history, Read allowed", &|n| hook("long", read(n), 0)),
        ("long history, Edit allowed", &|n| hook("long", edit(n), 0)),
        ("long history, shell allowed", &|n| hook("long", search(n), 0)),
        ("long history, shell refused", &|n| hook("long", wipe(n), 2)),
    ];
    // In turns, so that other load falls on all alike.
    let mut samples = cases.map(|_| Vec::new());
    for round in 0..rounds {
        cases.iter().zip(&mut samples).for_each(|((_, case), times)| times.push(case(round)));
    }
    samples.iter_mut().for_each(|times| times.sort());
    let ms = |times: &[Duration], percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
    let ratio = |times: &[Duration]| ms(times, 50) / ms(&samples[0], 50);
    println!("{rounds} rounds, a history of {history} calls\n{:28} median ms  p95 ms  ratio", "");
    for ((name, _), times) in cases.iter().zip(&samples) {
        println!("{name:28} {:9.2} {:7.2} {:6.2}", ms(times, 50), ms(times, 95), ratio(times));
    }
    if samples.iter().all(|times| ratio(times) <= TARGET) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
