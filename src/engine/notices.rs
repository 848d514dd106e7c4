//! When people are told, and of what.
