//! Workflows as tools.
