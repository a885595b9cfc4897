//! Serves the web console, whose files are part of the binary. They hold no data, so they need no credentials.

use actix_web::HttpResponse;
use actix_web::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::Path;

use super::error::{ApiError, Result};
use super::route::{Need, Route};

/// Only these files run, they talk only to this server, and the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

struct File {
    name: &'static str,
    media_type: &'static str,
    text: &'static str,
}

macro_rules! embed {
    ($($media_type:literal: $($name:literal),+;)+) => {
        &[$($(File {
            name: $name,
            media_type: concat!($media_type, "; charset=utf-8"),
            text: include_str!(concat!("../../console/src/", $name)),
        }),+),+]
    };
}

const FILES: &[File] = embed! {
    "text/html": "index.html";
    "image/svg+xml": "icon.svg";
    "text/css": "style/base.css", "style/chart.css", "style/editor.css", "style/pages.css", "style/widgets.css";
    "text/javascript": "api.js", "catalog.js", "chart.js", "completion.js", "dom.js", "editor.js", "grid.js", "main.js",
        "sql.js", "user.js", "values.js", "widgets.js", "pages/cluster.js", "pages/definition.js", "pages/query.js",
        "pages/rejects.js", "pages/result-chart.js", "pages/results.js", "pages/sign-in.js", "pages/table.js",
        "pages/tables.js";
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/", Need::Public, "The web console", async || file("index.html")).gives("text/html"),
        Route::get("/console/{file:.*}", Need::Public, "A file of the console", async |name: Path<String>| file(&name))
            .gives("*/*"),
    ]
}

fn file(name: &str) -> Result<HttpResponse> {
    let found = FILES.iter().find(|file| file.name == name);
    let file = found.ok_or_else(|| ApiError::not_found(format!("the console has no file `{name}`")))?;
    Ok(HttpResponse::Ok()
        .content_type(file.media_type)
        .insert_header((CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        // After an upgrade, old scripts must not meet new ones.
        .insert_header((CACHE_CONTROL, "no-cache"))
        .body(file.text))
}
