//! One pass over a shard's open events.

use std::sync::Arc;

use crate::{
    admin::CHECKPOINT,
    model::{Definitions, EventState, Fault, Problem, ShardId},
    runtime::{
        Instance,
        storage::{blocking, guarded},
    },
};

/// Packed events must be decoded, and meanwhile the shard makes no calls.
const PACKED_IN_ONE_TURN: usize = 16_384;

/// Gathers something from open events, which come in source order.
pub trait Gather: Clone + Send + 'static {
    fn add(&mut self, event: &EventState);
}

impl Instance {
    /// Reads the engine's memory; or else the ledger, if the shard does not answer or would be kept too long.
    pub(in crate::admin) async fn gather_open<G: Gather>(
        self: &Arc<Self>,
        id: &ShardId,
        mut gathered: G,
    ) -> Result<(G, Definitions), Problem> {
        if let Some(shard) = self.shard(id) {
            let mut gathered = gathered.clone();
            let asked = shard.ask(move |engine| {
                let state = engine.state();
                if state.packed_events() > PACKED_IN_ONE_TURN {
                    return Ok(None);
                }
                for event in state.open_events() {
                    gathered.add(&event);
                }
                Ok(Some((gathered, state.definitions.clone())))
            });
            if let Ok(Ok(Some(Some(answer)))) = tokio::time::timeout(CHECKPOINT, asked).await {
                return Ok(answer);
            }
        }
        let view = self.storage.ledger.view(id);
        let read = move || {
            view.each_open_from(0, |event| {
                gathered.add(&event);
                Ok(true)
            })?;
            Ok((gathered, view.definitions()?))
        };
        blocking(move || guarded(read)).await.map_err(Fault::into_problem)
    }

    /// Gathers from each of this instance's shards.
    pub(in crate::admin) async fn gather_all_open<G: Gather>(
        self: &Arc<Self>,
        empty: G,
    ) -> Result<Vec<(ShardId, G, Definitions)>, Problem> {
        let asked = self.own_shards()?.into_iter().map(|id| {
            let (instance, empty) = (self.clone(), empty.clone());
            async move {
                let (gathered, definitions) = instance.gather_open(&id, empty).await?;
                Ok::<_, Problem>((id, gathered, definitions))
            }
        });
        futures_util::future::try_join_all(asked.collect::<Vec<_>>()).await
    }
}
