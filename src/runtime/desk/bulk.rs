//! Not built yet.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Changes, Question};
use crate::{model::Problem, runtime::Node};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct BulkPreview {}

impl Question for BulkPreview {
    type Answer = Changes;
    const CHANGES: bool = true;

    fn path(&self) -> String {
        "/v1/bulk/preview".into()
    }

    async fn answer(self, _node: Arc<Node>, _caller: Caller) -> Result<Changes, Problem> {
        Err(super::bad_request("not built yet"))
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct BulkApply {}

impl Question for BulkApply {
    type Answer = Changes;
    const CHANGES: bool = true;

    fn path(&self) -> String {
        "/v1/bulk".into()
    }

    async fn answer(self, _node: Arc<Node>, _caller: Caller) -> Result<Changes, Problem> {
        Err(super::bad_request("not built yet"))
    }
}
