//! The `api` section: who may ask.

use super::{Secret, error::Mistake, field::Section};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
    Submitter,
}

pub struct Api {
    pub token: Option<Secret>,
}

impl Api {
    pub(super) fn read(
        top: &Section,
        _workflows: &[std::sync::Arc<super::Workflow>],
    ) -> Result<Self, Mistake> {
        Ok(Self { token: top.section("api", &["token"])?.optional("token", Secret::read)? })
    }
}
