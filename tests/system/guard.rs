//! The policy, the hook, the store and the audit of `oncebox guard`.
