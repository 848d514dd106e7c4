//! How the cases came out, as JSON and as text.

use std::io::{self, Write};

use serde::Serialize;

use crate::{
    model::{Code, Problem},
    tools::text::{counted, printable},
};

#[derive(Serialize)]
pub struct Report {
    ok: bool,
    cases: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    name: String,
    /// `file:line`
    at: String,
    ok: bool,
    diff: Vec<String>,
}

impl Outcome {
    pub fn new(name: &str, at: String, diff: Vec<String>) -> Self {
        Self { name: name.to_owned(), at, ok: diff.is_empty(), diff }
    }
}

impl Report {
    pub fn of(cases: Vec<Outcome>) -> Self {
        Self { ok: cases.iter().all(|case| case.ok), cases }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for Outcome { name, at, ok, diff } in &self.cases {
            let head = if *ok { format!("ok      {name}") } else { format!("FAILED  {name} ({at})") };
            writeln!(out, "{}", printable(&head))?;
            diff.iter().try_for_each(|line| writeln!(out, "  {}", printable(line.trim_end())))?;
        }
        // A failure is summed up on standard error.
        if self.ok { writeln!(out, "{} passed.", counted(self.cases.len(), "case")) } else { Ok(()) }
    }

    pub fn verdict(&self) -> Result<(), Problem> {
        let (failed, all) = (self.cases.iter().filter(|case| !case.ok).count(), self.cases.len());
        let why = format!(
            "{failed} of {} failed. No target was called. In each diff, `-` is what the case expects and `+` is \
             what happened; correct the config or the case.",
            counted(all, "case")
        );
        if self.ok { Ok(()) } else { Err(Problem::new(Code::TestFailed, why)) }
    }
}
