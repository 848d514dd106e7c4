//! The `mask` key.

use super::{error::Mistake, field::Section};

pub struct Mask {}

impl Mask {
    pub(super) fn read(_top: &Section) -> Result<Self, Mistake> {
        Ok(Self {})
    }
}
