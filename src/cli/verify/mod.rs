//! Not built yet.

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args) -> Result<(), super::Failure> {
    Err("not built yet".into())
}
