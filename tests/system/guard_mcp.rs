//! `oncebox guard mcp`.
