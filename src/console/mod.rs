//! The console's files, which are in the binary. They hold no data, so they need no token: the
//! page asks `/v1` for everything.

use axum::{Router, http::header, routing::get};

/// Only the console's own files run or load, no string can become markup, and no page can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Each file's path, media type and text.
macro_rules! files {
    ($($media:literal, $ending:literal: $($name:literal)+;)+) => {
        [$($((concat!("/console/", $name, $ending), $media, include_str!(concat!("web/", $name, $ending))),)+)+]
    };
}

pub fn routes() -> Router {
    let page = ("/", "text/html", include_str!("web/index.html"));
    let files = files! {
        "image/svg+xml", ".svg": "icon";
        "text/css", ".css": "base" "pages" "parts";
        "text/javascript", ".js":
            "actions" "api" "bars" "bulk" "chart" "decisions" "dialog" "dom" "format" "frame" "icons" "live"
            "main" "overview" "parts" "pauses" "pulse" "queue" "rows" "run" "search" "session" "shards"
            "sign-in" "targets" "timeline" "values";
    };
    files.into_iter().chain([page]).fold(Router::new(), |routes, (path, media, text)| {
        let headers = [
            (header::CONTENT_TYPE, format!("{media}; charset=utf-8")),
            (header::CONTENT_SECURITY_POLICY, POLICY.into()),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
            // Not `no-referrer`, under which a browser may send `Origin: null` with the page's own POST.
            (header::REFERRER_POLICY, "same-origin".into()),
            // An upgrade must not leave old files calling a new API.
            (header::CACHE_CONTROL, "no-cache".into()),
        ];
        routes.route(path, get(async move || (headers, text)))
    })
}
