//! The users of `--credentials`, and which of them an `Authorization` header proves.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_NO_PAD};
use gamay_actors::{Caller, EVERYTHING, Rights};
use gamay_spec::split_table_name;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    users: Vec<User>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct User {
    name: String,
    password: Option<String>,
    token: Option<String>,
    #[serde(default)]
    read: Vec<String>,
    #[serde(default)]
    write: Vec<String>,
    #[serde(default)]
    admin: Vec<String>,
}

/// The hash of a scheme and a secret. All have one length, so comparing them tells nothing about a secret's.
type Proof = [u8; 32];

pub enum Credentials {
    NotNeeded(Caller),
    Needed(Vec<(Proof, Caller)>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unidentified {
    #[error("this server needs credentials; send `Authorization: Basic …` or `Authorization: Bearer …`")]
    Missing,
    #[error("the credentials are wrong")]
    Wrong,
}

impl Credentials {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else { return Ok(Self::NotNeeded(Caller::unrestricted())) };
        let loaded = fs::read_to_string(file).map_err(Into::into).and_then(|text| Self::parse(&text));
        loaded.with_context(|| format!("cannot use the credentials in {}", file.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        // The parser's own message may quote a secret.
        let File { users } = serde_norway::from_str(text).map_err(|error| {
            let line = error.location().map_or(1, |place| place.line());
            anyhow!(
                "line {line} is not as expected: `users` is a list, each with a `name`, a `password` or a `token`, \
                 and lists of tables under `read`, `write` and `admin`"
            )
        })?;
        ensure!(!users.is_empty(), "there are no users");
        let (mut proofs, mut names) = (Vec::<(Proof, Caller)>::new(), HashSet::new());
        for user in &users {
            let name = &user.name;
            ensure!(!name.is_empty() && !name.contains(':'), "a user's name must not be empty, or have a `:`");
            ensure!(names.insert(name), "there are two users `{name}`");
            let in_user = || format!("user `{name}`");
            let caller = Caller::new(name, user.rights().with_context(in_user)?);
            for proof in user.proofs().with_context(in_user)? {
                ensure!(proofs.iter().all(|(known, _)| *known != proof), "user `{name}` has another user's token");
                proofs.push((proof, caller.clone()));
            }
        }
        Ok(Self::Needed(proofs))
    }

    pub fn are_needed(&self) -> bool {
        matches!(self, Self::Needed(_))
    }

    pub fn identify(&self, authorization: Option<&[u8]>) -> Result<Caller, Unidentified> {
        let proofs = match self {
            Self::NotNeeded(anyone) => return Ok(anyone.clone()),
            Self::Needed(proofs) => proofs,
        };
        let offered = Offer::read(authorization.ok_or(Unidentified::Missing)?).map(|offer| offer.proof());
        let matching = |offered: Proof| {
            let each = proofs.iter().map(|(proof, caller)| bool::from(proof[..].ct_eq(&offered)).then_some(caller));
            each.fold(None, Option::or)
        };
        offered.and_then(matching).cloned().ok_or_else(|| {
            tracing::warn!("refused wrong credentials");
            Unidentified::Wrong
        })
    }
}

/// The bearer token that stands for an `Authorization` header, for Flight SQL's handshake to give out.
pub fn token_for(authorization: &[u8]) -> Option<String> {
    Offer::read(authorization).map(Offer::into_token)
}

enum Offer {
    /// `name:password`.
    Basic(Vec<u8>),
    Bearer(String),
}

impl Offer {
    fn read(authorization: &[u8]) -> Option<Self> {
        let (scheme, value) = str::from_utf8(authorization).ok()?.split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "basic" => STANDARD_PAD_INDIFFERENT.decode(value.trim()).ok().map(Self::Basic),
            "bearer" => Some(Self::Bearer(value.trim().to_owned())),
            _ => None,
        }
    }

    fn proof(&self) -> Proof {
        match self {
            Self::Basic(login) => hash("basic ", login),
            Self::Bearer(token) => hash("bearer ", token.as_bytes()),
        }
    }

    /// A password's token is derived from it, so it holds on every node and after a restart, with no session to keep.
    fn into_token(self) -> String {
        match self {
            Self::Basic(login) => URL_SAFE_NO_PAD.encode(hash("handshake ", &login)),
            Self::Bearer(token) => token,
        }
    }
}

fn hash(purpose: &str, secret: &[u8]) -> Proof {
    Sha256::new_with_prefix(purpose).chain_update(secret).finalize().into()
}

impl User {
    fn proofs(&self) -> Result<Vec<Proof>> {
        let mut proofs = Vec::new();
        if let Some(password) = &self.password {
            let login = Offer::Basic(format!("{}:{}", self.name, secret(password, "password")?).into_bytes());
            proofs.extend([login.proof(), Offer::Bearer(login.into_token()).proof()]);
        }
        if let Some(token) = &self.token {
            let token = secret(token, "token")?;
            ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "the token must be ASCII, without spaces");
            proofs.push(Offer::Bearer(token).proof());
        }
        ensure!(!proofs.is_empty(), "give a `password` or a `token`");
        Ok(proofs)
    }

    fn rights(&self) -> Result<Rights> {
        let tables = |names: &[String]| names.iter().map(|name| granted_table(name)).collect::<Result<BTreeSet<_>>>();
        Ok(Rights { read: tables(&self.read)?, write: tables(&self.write)?, admin: tables(&self.admin)? })
    }
}

fn granted_table(name: &str) -> Result<String> {
    if let (bare, Some(_)) = split_table_name(name) {
        bail!("a right covers both types of a table; write `{bare}`, not `{name}`");
    }
    ensure!(name == EVERYTHING || !name.contains(['*', '.']), "`{name}` is not a table's name, or `*` for all");
    Ok(name.to_lowercase())
}

/// The text itself, or what the variable holds if it is `${NAME}`.
fn secret(written: &str, kind: &str) -> Result<String> {
    let secret = match written.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
        Some(name) => env::var(name).ok().with_context(|| format!("there is no environment variable `{name}`"))?,
        None => written.to_owned(),
    };
    ensure!(!secret.is_empty(), "the {kind} is empty");
    Ok(secret)
}
