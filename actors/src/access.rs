//! Who asks, and what they may do.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use gamay_spec::split_table_name;
use serde::{Deserialize, Serialize};

/// In place of a table's name: every table, and the node itself.
pub const EVERYTHING: &str = "*";

/// `Admin` includes the other two. `Write` does not include `Read`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
    Admin,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

/// For each right, the tables that it is held on: by name, in lower case and without a type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rights {
    pub read: BTreeSet<String>,
    pub write: BTreeSet<String>,
    pub admin: BTreeSet<String>,
}

impl Rights {
    fn include(&self, right: Right, name: &str) -> bool {
        let held = match right {
            Right::Read => &self.read,
            Right::Write => &self.write,
            Right::Admin => &self.admin,
        };
        self.admin.contains(name) || held.contains(name)
    }
}

/// It says the same whether or not the table exists.
#[derive(Debug, thiserror::Error)]
#[error("`{user}` lacks the {right} right on `{on:.300}`; the server's credentials file grants rights")]
pub struct Denied {
    user: String,
    right: Right,
    on: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    name: Option<Arc<str>>,
    rights: Arc<Rights>,
}

impl Caller {
    pub fn new(name: &str, rights: Rights) -> Self {
        Self { name: Some(name.into()), rights: Arc::new(rights) }
    }

    /// Whoever calls a node that asks for no credentials.
    pub fn unrestricted() -> Self {
        Self { name: None, rights: Arc::new(Rights { admin: [EVERYTHING.to_owned()].into(), ..Rights::default() }) }
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn rights(&self) -> &Rights {
        &self.rights
    }

    /// `table` is read as the registry reads it: in any case, and with or without a type. It may be [`EVERYTHING`].
    pub fn may(&self, right: Right, table: &str) -> bool {
        self.rights.include(right, EVERYTHING) || self.rights.include(right, &split_table_name(table).0.to_lowercase())
    }

    pub fn require(&self, right: Right, table: &str) -> Result<(), Denied> {
        if self.may(right, table) { Ok(()) } else { Err(self.denied(right, table)) }
    }

    /// A schema goes with the table of its name. Unlike a table's, its name has no type to leave out.
    pub fn require_on_schema(&self, right: Right, schema: &str) -> Result<(), Denied> {
        let is_held = self.rights.include(right, EVERYTHING) || self.rights.include(right, &schema.to_lowercase());
        if is_held { Ok(()) } else { Err(self.denied(right, schema)) }
    }

    fn denied(&self, right: Right, on: &str) -> Denied {
        Denied { user: self.name().unwrap_or_default().to_owned(), right, on: on.to_owned() }
    }
}
