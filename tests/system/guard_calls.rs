//! Tool calls and their verdicts.
