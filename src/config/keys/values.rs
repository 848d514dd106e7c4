//! The kinds of value that many keys share.

use super::*;

/// One way to write a single value.
pub struct Form {
    pub name: &'static str,
    /// What its text must match as a whole, in any case. Only the loader judges more finely.
    pub pattern: Option<&'static str>,
    /// The JSON types that it may have besides `string`.
    pub unquoted: &'static [&'static str],
}

macro_rules! amount_of_time {
    ($amount:literal) => {
        concat!(
            "(",
            $amount,
            r"\s*(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*)+"
        )
    };
}

const fn free(name: &'static str) -> Form {
    Form { name, pattern: None, unquoted: &["number", "boolean"] }
}

const fn like(name: &'static str, pattern: &'static str, unquoted: &'static [&'static str]) -> Form {
    Form { name, pattern: Some(pattern), unquoted }
}

pub const TEXT: Kind = Scalar(&free("text"));
pub const NAME: Kind = Scalar(&free("name"));
pub const PATH: Kind = Scalar(&free("path"));
pub const TEMPLATE: Kind = Scalar(&free("template"));
pub const EXPRESSION: Kind = Scalar(&free("expression"));
pub const BOOLEAN: Kind = Scalar(&like("boolean", "true|false|yes|no|on|off", &["boolean"]));
pub const NUMBER: Kind = Scalar(&like("number", r"[\d.e+-]+", &["number"]));
pub const DURATION: Kind = Scalar(&like("duration", amount_of_time!(r"[\d.]+"), &[]));
pub const SIZE: Kind = Scalar(&like("size", r"[\d.]+\s*(b|[kmg]b|[kmg]ib?)?", &["integer"]));
pub const RATE: Kind = Scalar(&like("rate", concat!(r"\+?\d+\s*/\s*", amount_of_time!(r"[\d.]*")), &[]));
pub const URL: Kind = Scalar(&like("URL", r"https?:[\s\S]+", &[]));
pub const ADDRESS: Kind = Scalar(&like("address", r"\S+:\d+", &[]));
pub const STATUS: Kind = Either(&[Count(100, 599), Scalar(&like("class", "[1-5]xx", &[]))]);
/// For where constant text would be a mistake.
pub const IN_BRACES: Kind = Scalar(&like("template in braces", r"[\s\S]*\{[{%#][\s\S]*", &[]));
pub const SECRET: Kind = Either(&[TEXT, Map(&SECRET_PLACE)]);
pub const PEM: Kind = Either(&[PATH, Map(&SECRET_PLACE)]);
pub const JSON_SCHEMA: Kind = Either(&[PATH, Map(&SCHEMA_FILE), Named(&Anything)]);
pub const ATTEMPTS: Kind = Count(1, 10_000);
pub const PAUSE_AFTER: Kind = Either(&[Count(1, 1000), Choice(&["never"])]);
pub const PROXY_URL: Kind = Scalar(&like("proxy URL", "env|none|http://.+", &[]));
