//! Whether a command line can be shown harmless.

use super::paths::Bounds;

pub struct Pattern;

impl Pattern {
    pub fn parse(_text: &str) -> Result<Self, String> {
        todo!()
    }
}

pub struct Rules<'a> {
    pub read: bool,
    pub edit: bool,
    pub commands: &'a [Pattern],
    pub tests: &'a [Pattern],
    pub bounds: &'a Bounds,
}

pub struct Allowed {
    pub may_edit: bool,
    pub runs_tests: bool,
    pub status_is_tests: bool,
}

pub fn judge(_command: &str, _rules: &Rules) -> Result<Allowed, String> {
    todo!()
}
