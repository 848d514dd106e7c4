//! Any instance answers for the whole deployment: it asks the others about their shards, and merges the answers.

mod inbound;
mod reports;

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;

use super::{Admin, AdminRequest, Answer, Caller, Merge, Resolve, Resolved, Show, StatusQuery};
use crate::{
    model::{Code, Fault, Problem},
    runtime::{Instance, Mode, blocking},
    source::member_address,
};

/// How one instance reaches another.
pub trait Transport: Send + Sync {
    /// The largest body that an instance takes, unless its route allows more.
    const BODY_BYTES: usize;

    /// Asks the instance at the address `peer` about its own shards, on behalf of `caller`.
    fn forward<Q: AdminRequest>(
        &self,
        peer: &str,
        request: &Q,
        caller: &Caller,
    ) -> impl Future<Output = Result<Q::Answer, Problem>> + Send;

    /// Whether an error means that the peer cannot be asked, rather than that the request is refused.
    fn is_unreachable(error: &Problem) -> bool;
}

pub struct Deployment<T> {
    /// This instance, which answers for its own shards.
    pub local: Admin,
    transport: T,
    /// The other instance that last answered for the inbound shard.
    inbound_owner: Mutex<Option<String>>,
}

impl<T: Transport> Deployment<T> {
    pub fn new(instance: Arc<Instance>, transport: T) -> Self {
        Self { local: Admin::new(instance), transport, inbound_owner: Mutex::default() }
    }

    /// Asks every instance. The answer's `unreachable` names whatever it does not cover.
    pub async fn ask<Q: AdminRequest>(&self, request: Q, caller: &Caller) -> Result<Q::Answer, Problem> {
        let mut answer = self.gather(request, caller).await?;
        // During a rebalance every member can answer, while some shard has no owner.
        let names_gaps = Q::NAMES_MISSING_SHARDS || !answer.unreachable().is_empty();
        if !names_gaps && !answer.is_final() && !self.owns_all() {
            *answer.unreachable() = self.gather(StatusQuery {}, &Caller::local()).await?.unreachable;
        }
        Ok(answer)
    }

    async fn gather<Q: AdminRequest>(&self, request: Q, caller: &Caller) -> Result<Q::Answer, Problem> {
        let mut answer = request.clone().answer(self.local.clone(), caller.clone()).await?;
        let peers = if answer.is_final() { Ok(BTreeSet::new()) } else { self.peers().await };
        let peers =
            peers.inspect_err(|fault| answer.unreachable().push(fault.to_string())).unwrap_or_default();
        let mut replies: FuturesUnordered<_> = peers
            .iter()
            .map(async |peer| (peer, self.transport.forward(peer, &request, caller).await))
            .collect();
        while let Some((peer, reply)) = replies.next().await {
            match reply {
                Ok(other) if other.is_final() => return Ok(other),
                Ok(other) => answer.merge(other),
                Err(problem) if T::is_unreachable(&problem) => {
                    answer.unreachable().push(format!("{peer}: {problem}"))
                }
                Err(refusal) => return Err(refusal),
            }
        }
        request.finish(&mut answer, &self.local.instance);
        Ok(answer)
    }

    /// Decides about an operation. If no shard has it open, the error says why.
    pub async fn resolve(&self, request: Resolve, caller: &Caller) -> Result<Resolved, Problem> {
        let key = request.operation_key()?.to_string();
        let resolved = self.ask(request, caller).await?;
        if resolved.state.is_some() {
            return Ok(resolved);
        }
        if !resolved.unreachable.is_empty() {
            return Err(Problem::new(
                Code::Unavailable,
                format!("no shard that answered has {key} open. {}", resolved.unreachable.join("; ")),
            ));
        }
        let shown = self.ask(Show::of(&key), caller).await?;
        let operations = || shown.events.iter().flat_map(|event| &event.operations);
        Err(match (operations().find(|operation| operation.key == key), operations().next()) {
            (Some(operation), _) if operation.state == "held" => {
                Problem::new(Code::Unavailable, "its shard was moving. Nothing was changed. Try again.")
            }
            (Some(operation), _) => Problem::new(
                Code::Stale,
                format!("the operation is {} now, not held. Nothing was changed.", operation.state),
            ),
            (None, Some(_)) => Problem::new(
                Code::NotFound,
                format!("{key} is an event's ID. `oncebox show {key}` gives the keys of its operations."),
            ),
            (None, None) => Problem::new(
                Code::NotFound,
                format!("no operation has the key {key}. `oncebox list --state held` shows those that wait."),
            ),
        })
    }

    fn owns_all(&self) -> bool {
        self.local.instance.mode != Mode::Kafka
            || self.local.instance.all_shards().iter().all(|id| self.local.instance.shard(id).is_some())
    }

    /// The instances that may have a shard that this one lacks.
    async fn peers(&self) -> Result<BTreeSet<String>, Fault> {
        if self.owns_all() { Ok(BTreeSet::new()) } else { self.members().await }
    }

    /// The addresses of the consumer group's other members. They come from the client IDs rather than from the
    /// journals, because the owner of a stopped shard has written no `Open` record.
    pub async fn members(&self) -> Result<BTreeSet<String>, Fault> {
        let instance = self.local.instance.clone();
        if instance.mode != Mode::Kafka {
            return Ok(BTreeSet::new());
        }
        blocking(move || {
            let members = instance.storage.cluster()?.members(&instance.storage.config.name)?;
            let addresses = members.iter().filter_map(|client_id| member_address(client_id));
            Ok(addresses.filter(|address| *address != instance.storage.address).map(str::to_owned).collect())
        })
        .await
    }
}
