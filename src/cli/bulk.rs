//! Not built yet.

#[derive(clap::Args)]
pub struct BulkArgs {}

pub async fn bulk(_args: BulkArgs) -> Result<(), super::Failure> {
    Err("not built yet".into())
}

#[derive(clap::Args)]
pub struct ReplayArgs {}

pub async fn replay(_args: ReplayArgs) -> Result<(), super::Failure> {
    Err("not built yet".into())
}
