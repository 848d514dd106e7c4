//! Signature Version 4: in the headers of a request, or as the token that Amazon MSK takes.

use std::time::{Duration, SystemTime};

use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation,
        SigningInstructions, SigningSettings, UriPathNormalizationMode, sign,
    },
    sign::v4::SigningParams,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::{Request, Url};
use tracing::{Dispatch, dispatcher};

use super::Session;
use crate::net::{form, sensitive_header};

/// These take an object's key as the path, and sign it as it is.
const S3_SERVICES: [&str; 4] = ["s3", "s3express", "s3-object-lambda", "s3-outposts"];
/// Beside S3, these want the body's hash in a header.
const HASH_SERVICES: [&str; 2] = ["aoss", "glacier"];
/// Something on the way may change these.
const UNSIGNED_HEADERS: [&str; 3] = ["content-length", "traceparent", "tracestate"];
const MSK_TOKEN_LIFETIME: Duration = Duration::from_secs(900);
const UNSIGNABLE: &str = "not sent: its URL or a header cannot be signed for AWS";
const DOT_SEGMENT: &str = "not sent: an S3 key with `.` or `..` between slashes would name another object; change the `request.path`";

impl Session {
    /// `origin` is the server's, since the request may be addressed to a proxy.
    pub fn sign(&self, service: &str, origin: &str, request: &mut Request) -> Result<(), &'static str> {
        let is_s3 = S3_SERVICES.contains(&service);
        let mut settings = SigningSettings::default();
        settings.excluded_headers.get_or_insert_default().extend(UNSIGNED_HEADERS.map(Into::into));
        if is_s3 || HASH_SERVICES.contains(&service) {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        if is_s3 {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            respell_key(request.url_mut())?;
        }
        respell_query(request.url_mut());
        let url = format!("{origin}{}?{}", request.url().path(), request.url().query().unwrap_or_default());
        let headers = request.headers().iter().map(|(name, value)| {
            str::from_utf8(value.as_bytes()).map(|value| (name.as_str(), value)).or(Err(UNSIGNABLE))
        });
        let headers = headers.collect::<Result<Vec<_>, _>>()?.into_iter();
        let body = SignableBody::Bytes(request.body().and_then(|body| body.as_bytes()).unwrap_or_default());
        let signable =
            SignableRequest::new(request.method().as_str(), url, headers, body).or(Err(UNSIGNABLE))?;
        let (signed, _) = self.signature(service, settings, signable).ok_or(UNSIGNABLE)?.into_parts();
        for header in signed {
            request.headers_mut().insert(header.name(), sensitive_header(header.value()).ok_or(UNSIGNABLE)?);
        }
        Ok(())
    }

    /// A presigned `kafka-cluster:Connect` in base64, and how long it lasts.
    pub fn msk_token(&self) -> (String, Duration) {
        let mut url = format!("https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect", self.region);
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(MSK_TOKEN_LIFETIME);
        let signable = SignableRequest::new("GET", url.clone(), std::iter::empty(), SignableBody::empty());
        let signed = signable.ok().and_then(|signable| self.signature("kafka-cluster", settings, signable));
        let signed = signed.expect("the region and the credentials were checked");
        let params = signed.params().iter().map(|(name, value)| (*name, value.as_ref()));
        // The broker leaves the user agent out of the signature.
        for (name, value) in params.chain([("User-Agent", "oncebox")]) {
            url.extend(["&", &form::pair(name, value)]);
        }
        let lifetime = self.time_left().map_or(MSK_TOKEN_LIFETIME, |left| left.min(MSK_TOKEN_LIFETIME));
        (BASE64_URL_SAFE_NO_PAD.encode(url), lifetime)
    }

    fn signature(
        &self,
        service: &str,
        settings: SigningSettings,
        request: SignableRequest,
    ) -> Option<SigningInstructions> {
        let params = SigningParams::builder().identity(&self.identity).region(&self.region).name(service);
        let params = params.time(SystemTime::now()).settings(settings).build().ok()?.into();
        let signed = dispatcher::with_default(&Dispatch::none(), || sign(request, &params));
        Some(signed.ok()?.into_parts().0)
    }
}

/// S3 checks the signature against its own spelling of the key, in which no slash is escaped.
fn respell_key(url: &mut Url) -> Result<(), &'static str> {
    let path = respell(url.path()).replace("%2F", "/");
    url.set_path(&path);
    if url.path() == path { Ok(()) } else { Err(DOT_SEGMENT) }
}

/// Sends the query as it is signed, so that a server cannot read a `+` or an escape in another way.
fn respell_query(url: &mut Url) {
    let Some(query) = url.query().map(|query| query.replace('+', "%20")) else { return };
    let pair = |pair: &str| pair.splitn(2, '=').map(respell).collect::<Vec<_>>().join("=");
    let pairs: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).map(pair).collect();
    url.set_query(Some(&pairs.join("&")));
}

/// With exactly those bytes escaped that AWS escapes.
fn respell(text: &str) -> String {
    form::escape(&percent_decode_str(text).collect::<Vec<_>>()).to_string()
}
