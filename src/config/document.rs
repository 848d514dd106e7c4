//! The config's reader, for another YAML file: the same encodings, limits, and errors with places.

use std::path::Path;

use serde_json::Value;

use super::{Config, ConfigError, read_text, with_root, workflow::to_json};
pub use super::{
    error::{Mistake, suggest},
    field::{Field, Section},
    yaml::Kind,
};
#[cfg(feature = "guard")]
pub use super::{
    workflow::json_schema_in,
    yaml::{MAX_FILE_BYTES, text_of},
};
use crate::render::environment::Env;

#[cfg(feature = "guard")]
pub fn parse<T>(
    text: &str,
    path: &Path,
    read: impl FnOnce(&Field) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    let (root, env) = (super::yaml::parse(text)?, |name: &str| std::env::var(name).ok());
    read(&Field::root(&root, &env, path.parent().unwrap_or(Path::new(""))))
}

/// Reads a file that has no variables. `remedy` is for one that is missing or empty.
pub fn load<T>(
    path: &Path,
    remedy: &str,
    read: impl FnOnce(&Field) -> Result<T, Mistake>,
) -> Result<T, ConfigError> {
    read_text(path).and_then(|text| with_root(&text, path, &|_| None, read)).map_err(|mut error| {
        // The reader's own advice would write a config.
        let message = &mut error.problem.message;
        if let Some((what, _)) = message.split_once("`oncebox init").and_then(|(it, _)| it.rsplit_once(". "))
        {
            *message = format!("{what}. {remedy}");
        }
        error
    })
}

/// The config under other variables than those of the process.
pub fn config_with(path: &Path, env: Env) -> Result<Config, ConfigError> {
    Config::parse(&read_text(path)?, path, env)
}

/// With its text as written, and the exact digits of its numbers.
pub fn json_in(field: &Field) -> Value {
    to_json(field.node, &|text, _| Ok(text.to_owned())).expect("no text is refused")
}

/// Reads nothing else of the config, whose secrets may not be at hand.
#[cfg(feature = "guard")]
pub fn data_dir_of(config: &Path) -> Option<std::path::PathBuf> {
    let read = |root: &Field| root.section(&super::keys::TOP)?.value("data_dir", Field::file_path);
    with_root(&read_text(config).ok()?, config, &|name| std::env::var(name).ok(), read).ok()
}
