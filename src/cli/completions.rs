//! Not built yet.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<(), super::Failure> {
    Err("not built yet".into())
}
