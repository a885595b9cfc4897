//! `gamay verify`: checks a deep store's files.

use std::io::{self, Write};

use anyhow::{bail, ensure};

use super::output::printable;

#[derive(clap::Args)]
pub struct Verify {
    /// A folder such as DIR/deep-store, or an s3://, gs:// or az:// URL
    #[arg(env = "GAMAY_DEEP_STORE", hide_env_values = true)]
    deep_store: String,
}

impl Verify {
    pub fn run(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let gamay_actors::Verified { tables, files } = runtime.block_on(gamay_actors::verify(&self.deep_store))?;
        ensure!(!files.is_empty(), "`{}` holds no schema or table; give the server's --deep-store", self.deep_store);
        let faults: Vec<_> = files.iter().filter_map(|(path, outcome)| Some((path, outcome.as_ref().err()?))).collect();
        let mut out = io::stdout().lock();
        if faults.is_empty() {
            return Ok(writeln!(out, "No damage found. Tables: {tables}. Files checked: {}.", files.len())?);
        }
        // The exit status must show the damage even if nobody reads the list.
        _ = faults.iter().try_for_each(|(path, cause)| writeln!(out, "{}", printable(&format!("{path}: {cause}"))));
        bail!("{} of {} files cannot be used; restore them from a backup", faults.len(), files.len())
    }
}
