//! `hopmeter report`

use std::path::PathBuf;

use super::{Exit, output::Output};
use crate::report::Saved;

#[derive(clap::Args)]
#[command(
    after_help = "With no other output asked for, the page is written beside the result.",
    mut_args = super::output::hide_following,
)]
pub struct Args {
    /// A saved result, or the folder that --out wrote
    result: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let path = super::output::result_path(&args.result);
    args.output.deliver_again(&Saved::open(&path)?, &path)?;
    Ok(Exit::Ran)
}
