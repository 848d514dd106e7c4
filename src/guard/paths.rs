//! Where an agent may write.

use std::path::PathBuf;

pub struct Bounds {
    pub project: PathBuf,
    pub cwd: PathBuf,
    pub protected: Vec<PathBuf>,
}

impl Bounds {
    pub fn may_write(&self, _path: &str) -> Result<(), String> {
        todo!()
    }
}
