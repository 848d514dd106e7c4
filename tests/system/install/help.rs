//! `--help`, completions and `ONCEBOX_CONFIG`.

use std::{fs, process::Command};

use regex_lite::Regex;

use super::output_of;

const BINARY: &str = env!("CARGO_BIN_EXE_oncebox");

fn help(command: &str) -> String {
    output_of(Command::new(BINARY).args(command.split_whitespace()).arg("-h"))
}

fn commands_in(page: &str) -> Vec<&str> {
    let listed = page.split("\nOptions:").next().unwrap().lines().filter_map(|line| line.strip_prefix("  "));
    let names = listed.filter_map(|line| line.split(' ').next());
    names.filter(|name| name.starts_with(char::is_lowercase) && *name != "help").collect()
}

#[test]
fn every_command_flag_and_argument_is_described() {
    let top = help("");
    assert_eq!(top.lines().filter(|line| !line.starts_with(' ') && line.ends_with(':')).count(), 11, "{top}");
    let (mut pending, mut described, mut bare) = (vec![String::new()], 0, Vec::new());
    let entry = Regex::new(r"(?m)^ {2,6}(\S+(?: \S+)*) *(.*)$").unwrap();
    while let Some(command) = pending.pop() {
        let page = help(&command);
        pending.extend(commands_in(&page).iter().map(|name| format!("{command} {name}")));
        // clap puts the text below a name that is long.
        let page = page.replace("\n          ", "  ");
        let entries = page.split("\nExamples:").next().unwrap().split("\nWhere to start:").next().unwrap();
        for found in entry.captures_iter(entries) {
            match found[2].starts_with(char::is_alphabetic) {
                true => described += 1,
                false => bare.push(format!("{command} {}", &found[1])),
            }
        }
    }
    assert_eq!(bare, [""; 0]);
    assert!(described > 200, "the search has stopped finding them");
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    let top = help("");
    for command in commands_in(&top) {
        let page = help(command);
        let examples = page.split_once("\nExamples:\n").unwrap_or_else(|| panic!("no example:\n{page}")).1;
        assert!(examples.starts_with(&format!("  oncebox {command}")), "{page}");
        for example in examples.lines() {
            // A wrong flag or value is refused before `-h` is reached, and nothing is run.
            let arguments = example.strip_prefix("  oncebox").unwrap().split(" > ").next().unwrap();
            output_of(Command::new("sh").args(["-c", &format!("\"$0\" {arguments} -h"), BINARY]));
        }
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        [[ $(complete -p oncebox) =~ -F\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" oncebox "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("oncebox res", "resolve resume"),
        ("oncebox list --old", "--older-than"),
        ("oncebox list --state un", "uncertain"),
        ("oncebox repair acc", "accept-gap"),
    ] {
        let output = output_of(Command::new("bash").args(["-c", script, BINARY]).args(typed.split(' ')));
        assert_eq!(output.trim(), offered);
    }
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(
            output_of(Command::new(BINARY).args(["completions", shell])).contains("older-than"),
            "{shell}"
        );
    }
}

#[test]
fn the_flag_goes_before_the_variable_and_that_before_the_usual_file() {
    let home = tempfile::tempdir().unwrap();
    for file in ["oncebox.yaml", "né e.yaml", "flag.yaml"] {
        fs::write(home.path().join(file), "nmae: shop").unwrap();
    }
    for (variable, arguments, read) in [
        ("", "check", "oncebox.yaml"),
        ("né e.yaml", "check", "né e.yaml"),
        ("né e.yaml", "repair topic", "né e.yaml"),
        ("né e.yaml", "check -c flag.yaml", "flag.yaml"),
        ("né e.yaml", "repair -c flag.yaml topic", "flag.yaml"),
    ] {
        let mut command = Command::new(BINARY);
        command.args(arguments.split(' ')).env("ONCEBOX_CONFIG", variable).current_dir(&home);
        let output = command.output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains(&format!("{read}:1:")), "{variable:?}, {arguments}: {said}");
        assert_eq!(output.status.code(), Some(1));
    }
}
