//! The config's JSON Schema and reference page, and files as people save them.

mod json_schema;
mod saved;
