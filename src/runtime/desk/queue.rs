//! Not built yet.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Changes, Question};
use crate::{model::Problem, runtime::Node};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Queue {}

impl Question for Queue {
    type Answer = Changes;
    const CHANGES: bool = false;

    fn path(&self) -> String {
        "/v1/queue".into()
    }

    async fn answer(self, _node: Arc<Node>, _caller: Caller) -> Result<Changes, Problem> {
        Err(super::bad_request("not built yet"))
    }
}
