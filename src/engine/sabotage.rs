//! Switches that break one guarantee each, to show that its checker can fail. Test builds only.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    NoFence,
    CommitEarly,
    SkipClaim,
    /// Each attempt of a batch gets another key.
    RenameBatch,
    /// A wait ends though an event that would cancel it is still unread.
    WakeUnread,
    ForgetDoubt,
    DropKeyOrder,
    TrustEarlyAbsence,
    TrustLostReply,
    SkipOwnershipProof,
    UndoWithoutWaiting,
    ForgetIdentity,
    ForgetVersion,
    CheckOnlyOnce,
    TryOldestOnly,
    KeepBacklog,
    IgnoreRivals,
    SkipCatchingUp,
    OutliveLease,
    /// A call that was claimed ahead leaves though the rejection before it is not durable.
    OutrunVerdicts,
}

#[cfg(test)]
thread_local! {
    pub static ACTIVE: std::cell::Cell<Option<Sabotage>> = const { std::cell::Cell::new(None) };
    /// Breaks nothing. It lets a test cut a write between any two entries.
    pub static ONE_ENTRY_PER_RECORD: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    /// Breaks nothing. It lets a test with few events meet packed ones.
    pub static PACK_AT_ONCE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

impl Sabotage {
    #[cfg(test)]
    pub fn is_on(self) -> bool {
        ACTIVE.get() == Some(self)
    }

    #[cfg(not(test))]
    pub const fn is_on(self) -> bool {
        false
    }
}
