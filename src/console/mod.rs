//! Not built yet.

pub fn routes() -> axum::Router {
    axum::Router::new()
}
