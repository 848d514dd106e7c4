//! The `changes` section.

use super::*;

pub static CHANGES: Table = table! {
    "Changes", "Answers to `CHANGE_UNCLEAR` and `ROUTE_CHANGED`, whose messages give the text to put here. See [renaming](../operate/renaming.md).";
    /// Edits of `decode.id`, an `identity` or an `events.id` that still name the same things.
    same: OneOrMore(&TEXT) => Absent;
    /// Edits that begin something new, which no earlier receipt keeps from running.
    new: OneOrMore(&TEXT) => Absent;
};
