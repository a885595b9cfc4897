//! Reads Kinesis's settings.

use std::time::Duration;

use super::settings::Settings;
use super::url;
use crate::parse::Result;
use crate::parse::keys::{Section, TUNING};
use crate::{AwsCredentials, AwsRole, Kinesis, Service, Start};

const MOST_RECORDS_PER_FETCH: u32 = 10_000;

pub const OTHER_KEYS: Section = Section::new(&[(TUNING, "asyncSessionUpdateEnabled")]);

pub fn read(settings: &Settings) -> Result<Service> {
    let credentials = match (settings.secret("accessKey")?, settings.secret("secretKey")?) {
        (Some(access_key), Some(secret_key)) => Some(AwsCredentials { access_key, secret_key }),
        (None, None) => None,
        _ => return Err(settings.written("accessKey").invalid("goes together with secretKey; give both or neither")),
    };
    let most_records = settings.optional("maxRecordsToFetch", |node| node.whole(1..=MOST_RECORDS_PER_FETCH))?;
    Ok(Service::Kinesis(Kinesis {
        region: settings.text("region")?,
        endpoint: settings.optional("endpoint", |node| url(node, &["http", "https"]))?,
        credentials,
        role: read_role(settings)?,
        max_records_per_fetch: most_records.unwrap_or(MOST_RECORDS_PER_FETCH),
        requests_per_second: settings.optional("requests_per_second_limit", |node| node.whole(1..=u32::MAX))?,
    }))
}

fn read_role(settings: &Settings) -> Result<Option<AwsRole>> {
    if !settings.flag("iamRoleBasedAccessEnabled")? {
        for key in ["roleArn", "externalId", "roleSessionName", "sessionDurationSeconds"] {
            settings.written(key).ignore("iamRoleBasedAccessEnabled is not true");
        }
        return Ok(None);
    }
    let seconds = settings.optional("sessionDurationSeconds", |node| node.whole(900..=43_200))?;
    Ok(Some(AwsRole {
        arn: settings.required("roleArn", |node| node.filled_text())?,
        external_id: settings.secret("externalId")?,
        session_name: settings.text("roleSessionName")?,
        session_duration: seconds.map(Duration::from_secs),
    }))
}

/// `shardIteratorType` says where to start, unless the common setting gave `start`.
pub fn read_start(settings: &Settings, start: Option<Start>) -> Result<Option<Start>> {
    if start.is_some() {
        settings.written("shardIteratorType").ignore("auto.offset.reset says where to start");
        return Ok(start);
    }
    let starts = [("LATEST", Start::Latest), ("TRIM_HORIZON", Start::Earliest)];
    settings.optional("shardIteratorType", |node| node.choice(&starts))
}
