//! The `notices` section.

use std::sync::Arc;

use super::{Target, error::Mistake, field::Section};

pub struct Notices {}

impl Notices {
    pub(super) fn read(_top: &Section, _targets: &[Arc<Target>]) -> Result<Self, Mistake> {
        Ok(Self {})
    }
}
