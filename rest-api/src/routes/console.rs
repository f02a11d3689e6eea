//! `/ui`: the files of the web console.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use include_dir::{Dir, include_dir};

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::Path;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/ui");
const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

pub fn routes() -> Routes {
    Routes::default()
        .route("/ui", get(async || file("index.html")))
        .route("/ui/{file}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Result<impl IntoResponse + use<>> {
    let found = FILES.get_file(name).zip(TYPES.into_iter().find(|(ending, _)| name.ends_with(ending)));
    let (file, (_, media_type)) = found.ok_or_else(|| ApiError::from_status(StatusCode::NOT_FOUND))?;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, file.contents()))
}
