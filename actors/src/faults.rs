//! The steps at which tests can kill the process or fill its disk. Other builds have none of it.
//!
//! `FAILPOINTS=commit.cut=2*off->return(crash)` ends the process at the third cut, and `return` alone fails the step.

use std::io::ErrorKind;

use crate::error::{NodeError, Result};

pub(crate) fn read_from_environment() {
    // Dropping it would turn them off again.
    std::mem::forget(fail::has_failpoints().then(fail::FailScenario::setup));
}

pub(crate) fn step(name: &'static str) -> Result<()> {
    let _fault = |how: Option<String>| -> Result<()> {
        if how.as_deref() == Some("crash") {
            eprintln!("crashing at {name}");
            std::process::exit(137);
        }
        eprintln!("failing at {name}");
        Err(NodeError::File { path: name.into(), cause: ErrorKind::StorageFull.into() })
    };
    fail::fail_point!(name, _fault);
    Ok(())
}
