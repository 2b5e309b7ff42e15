//! What an operator uses: the dashboard, metrics, and the description of the API.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};

use crate::monitor::Monitor;

/// The dashboard's paths, types and contents. They hold nothing of the node, so they need no token.
const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/dashboard/script.js", "text/javascript; charset=utf-8", include_str!("dashboard/script.js")),
    ("/dashboard/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    ("/dashboard/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
];

/// With trusted types and no policy for them, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

type Watch = State<Arc<Monitor>>;

pub(super) fn routes() -> Router<Arc<Monitor>> {
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/v1/status", get(async |State(monitor): Watch| Json(monitor.status())))
        .route("/openapi.json", get(async || file("application/json", include_str!("openapi.json"))));
    FILES
        .into_iter()
        .fold(router, |router, (path, kind, text)| router.route(path, get(async move || file(kind, text))))
}

pub(super) fn is_dashboard(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

async fn metrics(State(monitor): Watch) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], monitor.status().into_metrics())
}

fn file(kind: &'static str, text: &'static str) -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    /// The methods of each path are compared against a running server, in the integration tests.
    #[test]
    fn openapi_has_every_path_of_the_routers_and_no_other() {
        let routers = format!("{:?} {:?}", crate::http::routes(), super::routes());
        let routed: BTreeSet<_> = (routers.split('"').filter(|text| text.starts_with('/')))
            .filter(|path| !path.starts_with("/dashboard/") && !path.contains("__private__"))
            .collect();
        let document: Value = serde_json::from_str(include_str!("openapi.json")).unwrap();
        assert_eq!(routed, document["paths"].as_object().unwrap().keys().map(String::as_str).collect());
        assert_eq!(document["info"]["version"], env!("CARGO_PKG_VERSION"));
    }
}
