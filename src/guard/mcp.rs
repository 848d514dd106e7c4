//! `oncebox guard mcp`

use super::Guard;

/// Serves on standard input and output until the client leaves. `session` is `--session`.
pub async fn serve(
    _guard: Guard,
    _session: Option<String>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    todo!()
}
