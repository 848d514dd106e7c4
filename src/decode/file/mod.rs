//! Records from a file or a pipe, one at a time and in bounded memory.

mod entry;
mod split;
mod text;

#[cfg(test)]
mod tests;

use std::io::{self, BufRead};

use bytes::Bytes;
use split::Splitter;

use super::text::NotTextCause;
use crate::model::{Code, Record};

/// Yields each record as soon as its line is complete. A broken entry is an error and reading goes
/// on; an I/O error is the last item.
///
/// A record that names no offset gets its place among the file's entries, counted from 0.
pub struct Records<R> {
    splitter: Splitter<R>,
    count: i64,
    failed: bool,
}

impl<R: BufRead> Records<R> {
    /// A record over `max_record_bytes` is still yielded, so that it can be held whole. The hard cap
    /// on an entry's text is six times that, the most that JSON escapes can add, plus 1 MiB.
    pub fn new(reader: R, max_record_bytes: usize) -> Self {
        let cap = max_record_bytes.saturating_mul(6).saturating_add(1 << 20);
        Self { splitter: Splitter::new(reader, cap), count: 0, failed: false }
    }

    /// The next record with its entry's JSON, for a reader that knows one more kind of entry.
    pub fn next_with_text(&mut self) -> Option<Result<(Record, Bytes), FileError>> {
        if self.failed {
            return None;
        }
        let piece = match self.splitter.next_piece() {
            Ok(piece) => piece?,
            Err(error) => {
                self.failed = true;
                return Some(Err(FileError {
                    line: self.splitter.line(),
                    cause: Cause::Io(error),
                    raw: None,
                }));
            }
        };
        let record = piece.fault.map_or_else(|| entry::record(&piece.text, self.count), Err);
        // JSON never holds a NUL, so one explains the failure better than a syntax error does.
        let record = record.map_err(|cause| match cause {
            Cause::OverCap(_) => cause,
            _ if piece.text.contains(&0) => Cause::NotText(NotTextCause::Nul),
            _ => cause,
        });
        if record.is_err() && piece.text.starts_with(b"{") {
            self.splitter.mark_broken();
        }
        self.count += 1;
        Some(match record {
            Ok(record) => Ok((record, piece.text.into())),
            Err(cause) => Err(FileError { line: piece.line, cause, raw: Some(piece.text.into()) }),
        })
    }
}

impl<R: BufRead> Iterator for Records<R> {
    type Item = Result<Record, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_with_text()?.map(|(record, _)| record))
    }
}

/// An entry that is not a record, or a failure to read. Its message quotes nothing from the file.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct FileError {
    line: u64,
    cause: Cause,
    raw: Option<Bytes>,
}

impl FileError {
    /// The entry's bytes, or only their start if it passed the hard cap. `None` for an I/O error.
    pub fn raw(&self) -> Option<Bytes> {
        self.raw.clone()
    }

    pub fn code(&self) -> Code {
        match self.cause {
            Cause::Io(_) => Code::FileUnreadable,
            Cause::OverCap(_) => Code::RecordTooLarge,
            _ => Code::LineUnreadable,
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("reading failed: {0}. Check the file, and run again.")]
    Io(io::Error),
    #[error(
        "the entry is longer than {0} bytes, so only its start was kept. Raise `limits.record`, and read \
         the file again."
    )]
    OverCap(usize),
    #[error(
        "this is not a JSON object. Write one record a line, as `kcat -J` does, with no key or title before it."
    )]
    NotAnObject,
    #[error(
        "text follows the JSON object. Write one record a line, as `kcat -J` does, with its key inside it."
    )]
    TrailingText,
    #[error("the JSON stops before it is complete. Check that the line was not cut off or wrapped.")]
    CutOff,
    #[error("this is part of the broken entry above it. Correct that entry.")]
    Remainder,
    #[error("the comment that starts here never ends. Close it with */.")]
    OpenComment,
    #[error("the text is not UTF-8. Save the file as UTF-8; give binary as `key_base64` and `value_base64`.")]
    NotUtf8,
    #[error("{0}.")]
    NotText(NotTextCause),
    #[error("the JSON is not valid ({0} of this entry). Correct it, or export the record again.")]
    Syntax(serde_json::Error),
    #[error("this is a record's key with no value. Export whole records, as `kcat -J` does.")]
    LoneKey,
    #[error("the record has no `value` (or `payload`, from kcat). Add one; it may be null.")]
    NoValue,
    #[error("`{0}` must be {1}. Correct it.")]
    Member(&'static str, &'static str),
}
