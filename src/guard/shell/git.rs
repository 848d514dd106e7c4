//! The parts of `git` that only read, and those that add to a repository without losing anything.

use super::{Judge, Verdict, listed, options, row, words::Arg};

/// Not `-c`, `--git-dir` or `--exec-path`, which choose what git runs.
const GLOBAL: &str = "-C= -P --no-pager --no-optional-locks --literal-pathspecs";
const READERS: &str = "status diff log show blame annotate shortlog describe rev-parse rev-list ls-files ls-tree \
    cat-file merge-base name-rev show-ref show-branch for-each-ref diff-tree diff-index diff-files range-diff \
    cherry check-ignore check-attr count-objects whatchanged version";
const HARMFUL: &str = "--output --ext-diff";
const GREP_HARMFUL: &str = "-O --open-files-in-pager -e=";

/// Subcommands that read when one of these words comes next. With `true`, they do so with none too.
const VERBS: [(&str, (&str, bool)); 6] = [
    ("stash", ("list show", false)),
    ("worktree", ("list", false)),
    ("submodule", ("status", true)),
    ("remote", ("get-url", true)),
    ("reflog", ("show", true)),
    ("config", ("get list", false)),
];
const LISTING: &str = "-l -v -i --list --verbose --contains= --no-contains= --merged= --no-merged= --points-at= \
    --sort= --format= --color --no-color --column";
/// Subcommands that list, with their options and those of them that keep an operand from being written.
const LISTS: [(&str, (&str, &str)); 4] = [
    ("branch", ("-a -r --all --remotes --show-current", "-l --list")),
    ("tag", ("-n", "-l --list")),
    ("remote", ("", "")),
    (
        "config",
        ("--get --get-all --get-regexp --global --local --show-origin", "--get --get-all --get-regexp"),
    ),
];
/// Their options, one of the options that they need, and how many operands they may have.
const EDITORS: [(&str, (&str, &str, usize)); 6] = [
    ("add", ("-A -u -N -n -v --all --update --intent-to-add --dry-run --verbose", "", usize::MAX)),
    (
        "commit",
        ("-a -q -s -v -m= -F= --all --quiet --signoff --message= --file= --allow-empty", "", usize::MAX),
    ),
    ("restore", ("-S --staged", "-S --staged", usize::MAX)),
    ("checkout", ("-q -b=", "-b", 0)),
    ("switch", ("-q -c= --create=", "-c --create", 0)),
    ("branch", ("", "", 2)),
];

fn lists(name: &str, args: &[Arg]) -> Option<Verdict> {
    let (known, keep_reading) = row(&LISTS, name)?;
    // `git config KEY VALUE --get` sets the key.
    let read = if name == "config" { options::leading } else { options::only };
    let found = read(&format!("git {name}"), &format!("{LISTING} {known}"), args);
    let asks_one_key = |operands: &[Arg]| matches!(operands, [key] if key.exact && key.text.contains('.'));
    match found {
        Ok(found) if found.operands.is_empty() || found.has(keep_reading) => Some(Ok(())),
        Ok(found) => (name == "config" && asks_one_key(&found.operands)).then_some(Ok(())),
        Err(refusal) => Some(Err(refusal)),
    }
}

pub fn reader(args: &[Arg]) -> Option<Verdict> {
    let operands = match options::leading("git", GLOBAL, args) {
        Ok(found) => found.operands,
        Err(refusal) => return Some(Err(refusal)),
    };
    let (name, args) = operands.split_first()?;
    let name = name.known().ok()?;
    let has_verb = row(&VERBS, name).is_some_and(|(verbs, optional)| match args.first() {
        Some(verb) if !verb.may_be_option => verb.exact && listed(verbs, &verb.text),
        // `git reflog -5` is `git reflog show -5`.
        Some(_) => name == "reflog" && args.iter().all(|arg| !listed("expire delete drop", &arg.text)),
        None => optional,
    });
    if listed(READERS, name) || has_verb || name == "grep" {
        let harmful = if name == "grep" { GREP_HARMFUL } else { HARMFUL };
        return Some(options::without(&format!("git {name}"), harmful, args));
    }
    lists(name, args)
}

impl Judge<'_> {
    pub(super) fn git_editor(&mut self, args: &[Arg]) -> Option<Verdict> {
        let global = options::leading("git", GLOBAL, args).ok()?;
        let (name, args) = global.operands.split_first()?;
        let name = name.known().ok()?;
        let editor = row(&EDITORS, name);
        if editor.is_none() && name != "mv" {
            return None;
        }
        Some(self.apart(|judge| {
            global.values("-C").try_for_each(|dir| judge.cd(std::slice::from_ref(dir)))?;
            judge.in_project()?;
            let Some((known, needed, most)) = editor else { return judge.transfer("mv", args) };
            let found = options::only(&format!("git {name}"), known, args)?;
            if found.operands.len() > most || !needed.is_empty() && !found.has(needed) {
                return Err(format!("this `git {name}` could discard work or replace the guard's files"));
            }
            Ok(())
        }))
    }
}
