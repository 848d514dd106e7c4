//! `erase`: removes one key's or event's stored bytes. IDs and digests stay, so nothing repeats.

use std::{collections::BTreeSet, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Changes, Question, bad_request, not_serving};
use crate::{
    engine::Subject,
    journal::StoredBody,
    model::{Act, Digest, EventId, EventState, Fault, Problem, ShardId, Whereabouts, short_hash},
    runtime::{Mode, Node, Site, blocking},
};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Erase {
    pub key: Option<String>,
    pub event: Option<String>,
    /// Without it, this is a preview.
    #[serde(default)]
    pub apply: bool,
    pub reason: Option<String>,
    pub actor: Option<String>,
}

impl Question for Erase {
    type Answer = Changes;
    const CHANGES: bool = true;

    fn path(&self) -> String {
        "/v1/erase".into()
    }

    async fn answer(self, node: Arc<Node>, caller: Caller) -> Result<Changes, Problem> {
        // The key itself may be personal data, so the journal gets only its hash.
        let (subject, what) = match (self.key.as_deref().map(|key| short_hash(key.as_bytes())), &self.event) {
            (Some(key), None) => (Subject::Key(key), format!("erase key {key:016x}")),
            (None, Some(id)) => {
                (Subject::Event(EventId::new("", id.trim())), format!("erase event {id:.512}"))
            }
            _ => return Err(bad_request("name either a key or an event")),
        };
        let act = self
            .apply
            .then(|| {
                node.site.act(
                    &what,
                    caller.actor(self.actor.as_deref()),
                    self.reason.as_deref().unwrap_or_default(),
                )
            })
            .transpose()?;
        let looked_for = subject.clone();
        let found = node.read_ledgers(Vec::new(), move |found, node, shard, view| {
            let open = view.open_events()?;
            if node.mode == Mode::Offline {
                node.site.journal(shard)?.fetch_bodies(&mut open.iter().flat_map(EventState::bodies))?;
            }
            let open =
                open.iter().filter(|event| looked_for.covers(event) && event.record != Whereabouts::Erased);
            found.push((shard.clone(), open.count(), node.site.bodies_of(shard, &looked_for)?));
            Ok(())
        });
        let mut answer = Changes::default();
        for (shard, open, bodies) in found.await? {
            // Only a shard that is running is sure to have a copy of every body.
            if node.shard(&shard).is_some_and(|shard| shard.errands.lock().is_none()) {
                answer.unreachable.push(not_serving(&shard));
            } else if open + bodies.len() > 0 {
                if let Some(act) = act.clone() {
                    erase(&node, &shard, &subject, act).await?;
                }
                let (count, bytes) = (bodies.len(), bodies.iter().map(|body| body.size).sum::<u64>());
                answer.changes.push(format!("{shard}: delete {count} stored bodies ({bytes} bytes); {open} open events can then only be confirmed or cancelled"));
            }
        }
        Ok(answer)
    }
}

async fn erase(node: &Arc<Node>, shard: &ShardId, subject: &Subject, act: Act) -> Result<(), Problem> {
    let gone = || Problem::new("UNAVAILABLE", format!("{}. Run it again.", not_serving(shard)));
    let (site, id, erased, listed) = (node.site.clone(), shard.clone(), subject.clone(), subject.clone());
    let journaled = node.change(shard, move |engine| {
        engine.erase(&erased, act);
        Ok(())
    });
    journaled.await?.ok_or_else(gone)?;
    // Only now are all its bodies stored. An event of the key that has arrived since keeps its own.
    let bodies = node.change(shard, move |engine| {
        let newer = engine.state().open_events().filter(|event| listed.covers(event));
        let needed: BTreeSet<Digest> = newer.flat_map(EventState::bodies).map(|body| body.digest).collect();
        let mut bodies = site.bodies_of(&id, &listed)?;
        bodies.retain(|body| !needed.contains(&body.id.digest));
        Ok((engine.store.journal.clone(), bodies))
    });
    let (journal, bodies) = bodies.await?.ok_or_else(gone)?;
    blocking(move || journal.delete_bodies(&bodies)).await.map_err(Fault::into_problem)
}

impl Site {
    fn bodies_of(&self, shard: &ShardId, subject: &Subject) -> Result<Vec<StoredBody>, Fault> {
        Ok(self
            .journal(shard)?
            .bodies()
            .lock()
            .list(None)
            .filter(|body| subject.owns(&body.id))
            .copied()
            .collect())
    }
}
