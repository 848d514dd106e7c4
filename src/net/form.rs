//! Form encoding.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_encode};

pub const CONTENT_TYPE: &str = "application/x-www-form-urlencoded";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn escape(text: &(impl AsRef<[u8]> + ?Sized)) -> PercentEncode<'_> {
    percent_encode(text.as_ref(), ESCAPED)
}

pub fn pair(name: &str, value: &str) -> String {
    format!("{}={}", escape(name), escape(value))
}
