//! The config's reader, for another YAML file: the same encodings, limits, and errors with places.

use std::path::{Path, PathBuf};

pub use super::{
    error::{Mistake, suggest},
    field::{Field, Section},
    workflow::json_schema_in,
    yaml::{Kind, MAX_FILE_BYTES, text_of},
};
use super::{keys, read_text, with_root};

pub fn parse<T>(
    text: &str,
    path: &Path,
    read: impl FnOnce(&Field) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    let (root, env) = (super::yaml::parse(text)?, |name: &str| std::env::var(name).ok());
    read(&Field::root(&root, &env, path.parent().unwrap_or(Path::new(""))))
}

/// Reads nothing else of the config, whose secrets may not be at hand.
pub fn data_dir_of(config: &Path) -> Option<PathBuf> {
    let read = |root: &Field| root.section(&keys::TOP)?.value("data_dir", Field::file_path);
    with_root(&read_text(config).ok()?, config, &|name| std::env::var(name).ok(), read).ok()
}
