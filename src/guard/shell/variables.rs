//! Which variables a line may set.

use super::{Judge, Verdict, brief, listed, words::Arg};

/// May be handed to any program: none of them names code to run or a file to write.
const EVERYDAY: &str = "CI DEBUG VERBOSE TZ LANG LANGUAGE LC_* TERM COLUMNS LINES NO_COLOR FORCE_COLOR CLICOLOR \
    CLICOLOR_FORCE LOG_LEVEL RUST_LOG RUST_BACKTRACE RUST_TEST_THREADS CARGO_TERM_COLOR CARGO_INCREMENTAL \
    CARGO_BUILD_JOBS NODE_ENV NODE_NO_WARNINGS PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED \
    CGO_ENABLED GOOS GOARCH GOMAXPROCS";
/// Other variables, with the one value that is harmless.
const EVERYDAY_VALUES: &str = "PAGER=cat GIT_PAGER=cat PAGER= GIT_PAGER= GIT_OPTIONAL_LOCKS=0 PYTHONPATH=. \
    PYTHONPATH=src RAILS_ENV=test MIX_ENV=test";
/// The shell acts on these even when they are not exported, or they may well be exported already.
const STEERING: &str = "PATH CDPATH FPATH IFS HOME PWD OLDPWD ENV SHELL SHELLOPTS BASH* PS0 PS1 PS2 PS3 PS4 \
    PROMPT* GLOB* EXECIGNORE HIST* RANDOM SRANDOM SECONDS LINENO OPTIND MAIL* POSIXLY_CORRECT TMPDIR TMOUT \
    NULLCMD READNULLCMD path cdpath fpath LD_* DYLD_* GIT_* CARGO* RUST* NODE_* PYTHON* XDG_* ONCEBOX* CLAUDE* \
    PAGER EDITOR VISUAL LESS*";

/// The name in `NAME=value`.
pub fn name(setting: &Arg) -> &str {
    setting.text.split_once('=').map_or("", |(name, _)| name)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn is_everyday(setting: &Arg) -> bool {
    let named = is_name(name(setting)) && listed(EVERYDAY, name(setting)) && setting.single;
    named || setting.exact && listed(EVERYDAY_VALUES, &setting.text)
}

pub fn refusal(name: &str) -> String {
    let name = if is_name(name) { brief(name) } else { "that variable".into() };
    format!("setting {name} can change what a program runs")
}

impl Judge<'_> {
    /// A variable of the shell alone reaches no program, unless the environment has it already.
    pub(super) fn may_set(&self, name: &str) -> Verdict {
        let is_unused = || name == "_" || !listed(STEERING, name) && std::env::var_os(name).is_none();
        let is_looped = self.line.dashless.iter().any(|looped| looped == name);
        if is_name(name) && !is_looped && (listed(EVERYDAY, name) || is_unused()) {
            return Ok(());
        }
        Err(refusal(name))
    }
}
