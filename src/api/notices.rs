//! Not built yet.

pub fn start(_desk: std::sync::Arc<super::Desk>) {}
