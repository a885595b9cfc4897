//! Reads Pulsar's settings.

use super::settings::Settings;
use super::url;
use crate::parse::Result;
use crate::parse::keys::{Section, Verdict};
use crate::{Pulsar, PulsarAuth, Secret, Service};

pub const OTHER_KEYS: Section = Section::new(&[
    (Verdict::Ignored("metadata.populate offers every metadata field"), "~metadata.fields"),
    (Verdict::Ignored("Gamay needs only the service URL"), "~serviceHttpUrl"),
    (Verdict::Refused("set metadata.populate, and read the key from `__key`"), "~enableKeyValueStitch"),
]);

pub fn read(settings: &Settings) -> Result<Service> {
    Ok(Service::Pulsar(Pulsar {
        service_url: settings.required("~bootstrap.servers", |node| url(node, &["pulsar", "pulsar+ssl"]))?,
        auth: read_auth(settings)?,
        tls_trust_certs_file: settings.text("~tlsTrustCertsFilePath")?,
    }))
}

fn read_auth(settings: &Settings) -> Result<Option<PulsarAuth>> {
    let token = settings.secret("~authenticationToken")?;
    let Some(issuer_url) = settings.optional("~issuerUrl", |node| url(node, &["http", "https"]))? else {
        for key in ["~credsFilePath", "~audience"] {
            settings.written(key).ignore("OAuth 2 also needs issuerUrl");
        }
        return Ok(token.map(PulsarAuth::Token));
    };
    settings.written("~issuerUrl").require(token.is_none(), "excludes authenticationToken; remove one of the two")?;
    let credentials = settings.required("~credsFilePath", |node| node.filled_text())?;
    let credentials_url = if credentials.starts_with('/') { format!("file://{credentials}") } else { credentials };
    let audience = settings.text("~audience")?;
    Ok(Some(PulsarAuth::OAuth2 { issuer_url, credentials_url: Secret::new(credentials_url), audience }))
}
