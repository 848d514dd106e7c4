//! `aws`, under an HTTP server's `auth` and under `kafka.sasl`.

use super::{
    Proxies,
    error::Mistake,
    field::{Field, Section},
};

/// What is not stated comes from AWS's own variables and files.
#[derive(Clone)]
pub struct Aws {
    pub region: Option<String>,
    pub profile: Option<String>,
    /// For the calls that fetch credentials.
    pub proxies: Proxies,
}

impl Aws {
    pub(super) fn read(section: &Section) -> Result<Self, Mistake> {
        let region = |field: &Field| read_aws_name(field, "a region, such as eu-west-1");
        Ok(Self {
            region: section.optional("region", region)?,
            profile: section.optional("profile", Field::text)?,
            proxies: Proxies::of_top_level(section.field())?,
        })
    }
}

pub(super) fn read_aws_name(field: &Field, expected: &str) -> Result<String, Mistake> {
    field.parsed(expected, |text| is_aws_name(text).then(|| text.to_owned()))
}

/// Whether a region or a service can have this name.
pub fn is_aws_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
