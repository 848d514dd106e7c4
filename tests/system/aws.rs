//! What the tests of AWS's logins share. Nothing here may reach AWS or a metadata address.

mod msk;

use std::{fs, path::Path, time::Duration};

use serde_json::{Value, json};

use crate::{
    http_auth::server::{Response, Server},
    support::*,
};

pub const REGION: &str = "eu-west-1";

/// Made-up credentials. Those with a number above 0 are temporary.
#[derive(Clone, Copy)]
pub struct Keys(pub usize);

impl Keys {
    /// The ones that signed this header or URL.
    pub fn named_in(text: &str) -> Self {
        Self(text.split_once("AKIDTEST").unwrap().1[..4].parse().unwrap())
    }

    pub fn id(self) -> String {
        format!("AKIDTEST{:04}", self.0)
    }

    pub fn secret(self) -> String {
        format!("hunter2/secret+{}", self.0)
    }

    pub fn token(self) -> Option<String> {
        (self.0 > 0).then(|| format!("hunter2/session+{}==", self.0))
    }

    pub fn put_in_environment(self, oncebox: &mut Instance) {
        oncebox.set_env("AWS_ACCESS_KEY_ID", &self.id());
        oncebox.set_env("AWS_SECRET_ACCESS_KEY", &self.secret());
        self.token().inspect(|token| oncebox.set_env("AWS_SESSION_TOKEN", token));
    }

    /// A case for [`signed_by_aws`].
    pub fn case(self, time: &str) -> Value {
        json!({ "id": self.id(), "secret": self.secret(), "token": self.token(), "time": time, "region": REGION })
    }
}

fn isolating_variables(dir: &Path) -> [(&'static str, String); 3] {
    let empty_file = |name| {
        fs::write(dir.join(name), "").unwrap();
        dir.join(name).display().to_string()
    };
    [
        ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
        ("AWS_CONFIG_FILE", empty_file("aws-config")),
        ("AWS_SHARED_CREDENTIALS_FILE", empty_file("aws-credentials")),
    ]
}

/// Its AWS files become `aws-config` and `aws-credentials`, which are empty.
pub fn isolated(mut oncebox: Instance) -> Instance {
    for (name, value) in isolating_variables(&oncebox.path("")) {
        oncebox.set_env(name, &value);
    }
    oncebox
}

/// Gives it a container's endpoint, which issues the next [`Keys`] each time.
pub fn in_container(oncebox: &mut Instance, lifetime: Duration) -> Server {
    let endpoint = Server::start(move |_, earlier| {
        let (keys, expiry) = (Keys(earlier.len() + 1), jiff::Timestamp::now() + lifetime);
        let issued = json!({
            "AccessKeyId": keys.id(),
            "SecretAccessKey": keys.secret(),
            "Token": keys.token(),
            "Expiration": expiry.to_string(),
        });
        Response::Status(200, issued.to_string())
    });
    oncebox.set_env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("{}/credentials", endpoint.url));
    endpoint
}

/// See `tests/peers/sign_for_aws.py`.
pub fn signed_by_aws(cases: impl Iterator<Item = Value>) -> Vec<String> {
    let (dir, mut python) = (tempfile::tempdir().unwrap(), python());
    python.arg(repository_file("tests/peers/sign_for_aws.py")).arg(Value::from_iter(cases).to_string());
    let output = python.envs(isolating_variables(dir.path())).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
