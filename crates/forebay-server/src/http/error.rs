//! Errors, as `{"error": "what went wrong and what to do"}`.

use axum::Json;
use axum::http::header::{CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use forebay::{Error, ErrorKind};
use serde_json::json;

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) status: StatusCode,
    message: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(super) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

/// No error becomes a 404, which says that a row does not exist (G7).
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::ReadOnly => StatusCode::FORBIDDEN,
            ErrorKind::Refused => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self.message }))).into_response();
        let mut add = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => add(RETRY_AFTER, "1"),
            // Closing keeps a stranger from holding one of the port's slots.
            StatusCode::UNAUTHORIZED => add(WWW_AUTHENTICATE, "Bearer").or(add(CONNECTION, "close")),
            _ => None,
        };
        response
    }
}
