//! What `check` found, as JSON and as text.

use std::io::{self, Write};

use serde::Serialize;

use crate::{
    config::ConfigError,
    model::{Code, Problem},
    tools::text::{counted, printable, span},
};

#[derive(Default, Serialize)]
pub struct Report {
    ok: bool,
    pub steps: Vec<StepReport>,
    /// What was seen of the records, the broker and the connectors.
    facts: Vec<String>,
    /// What was not checked, and how to have it checked.
    skipped: Vec<String>,
    warnings: Vec<Finding>,
    errors: Vec<Finding>,
    /// How many warnings `--allow` left out.
    allowed: usize,
}

#[derive(Serialize)]
pub struct StepReport {
    pub workflow: String,
    pub step: String,
    /// `None` for a wait.
    pub target: Option<String>,
    #[serde(skip)]
    pub action: String,
    pub contract: &'static str,
    pub timeout_ms: Option<u64>,
    pub after_timeout: Vec<String>,
    /// What comes before its call, and what undoes it.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Finding {
    code: Code,
    setting: Option<String>,
    /// `file:line:column`
    pub at: Option<String>,
    message: String,
    /// An error's is part of its message.
    remedy: Option<String>,
}

impl Report {
    pub fn of_invalid(ConfigError { at, problem: Problem { code, message } }: ConfigError) -> Self {
        let finding = Finding { code, setting: None, at, message, remedy: None };
        Self { errors: vec![finding], ..Self::default() }
    }

    pub fn warn(&mut self, code: Code, setting: &str, why: &str, remedy: &str) -> &mut Finding {
        debug_assert!(Code::check_warnings().any(|warning| *warning == code), "{code} cannot be allowed");
        self.warnings.push(Finding {
            code,
            setting: Some(setting.to_owned()),
            at: None,
            message: why.to_owned(),
            remedy: Some(remedy.to_owned()),
        });
        self.warnings.last_mut().expect("it was just added")
    }

    /// For what would stop `run`, or kept a part that was asked for from being checked.
    pub fn fail(&mut self, setting: &str, Problem { code, message }: Problem) {
        self.errors.push(Finding {
            code,
            setting: Some(setting.to_owned()),
            at: None,
            message,
            remedy: None,
        });
    }

    pub fn state(&mut self, fact: String) {
        self.facts.push(fact);
    }

    pub fn skip(&mut self, what: &str) {
        self.skipped.push(what.to_owned());
    }

    pub fn allow(&mut self, codes: &[Code]) {
        self.allowed = self.warnings.extract_if(.., |warning| codes.contains(&warning.code)).count();
    }

    /// Says whether the check has passed.
    pub fn conclude(&mut self, strict: bool) -> bool {
        self.ok = self.errors.is_empty() && (self.warnings.is_empty() || !strict);
        self.ok
    }

    pub fn summary(&self) -> String {
        let allowed = if self.allowed > 0 { format!(", {} allowed", self.allowed) } else { String::new() };
        let (errors, warnings) =
            (counted(self.errors.len(), "error"), counted(self.warnings.len(), "warning"));
        format!("{errors}, {warnings}{allowed}.")
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut block = |head: &str, lines: &[String]| {
            if lines.is_empty() {
                return Ok(());
            }
            writeln!(out, "{}", printable(head))?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
            writeln!(out)
        };
        for StepReport { workflow, step, target, action, timeout_ms, after_timeout, notes, .. } in &self.steps
        {
            if let Some((target, timeout)) = target.as_ref().zip(timeout_ms.map(span)) {
                block(
                    &format!("{workflow}.{step}: {action} to {target}. With no reply in {timeout}:"),
                    after_timeout,
                )?;
            }
            block(&format!("{workflow}.{step}, in its run:"), notes)?;
        }
        block("Found:", &self.facts)?;
        block("Not checked:", &self.skipped)?;
        for (level, findings) in [("warning", &self.warnings), ("error", &self.errors)] {
            for Finding { code, setting, at, message, remedy } in findings {
                let head = [at.as_deref(), Some(level), Some(code.as_str()), setting.as_deref()];
                let lines: Vec<String> = [message].into_iter().chain(remedy).cloned().collect();
                block(&head.into_iter().flatten().collect::<Vec<_>>().join(": "), &lines)?;
            }
        }
        // A failure is summed up on standard error.
        if self.ok { writeln!(out, "The config is valid: {}", self.summary()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::Report;

    #[test]
    fn the_json_has_the_members_that_the_manual_names() {
        let json = serde_json::to_value(Report::default()).unwrap();
        let names: Vec<_> = json.as_object().unwrap().keys().collect();
        assert_eq!(names, ["ok", "steps", "facts", "skipped", "warnings", "errors", "allowed"]);
    }
}
