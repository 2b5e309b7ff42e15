//! The parts of a request, with limits, and with errors in this API's form.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;

use super::error::Failure;
use crate::budget::Share;
use crate::service::{MAX_REQUEST_BYTES, Service};

/// About what each item of a JSON list or object takes once it is parsed, besides its text.
const ITEM_BYTES: usize = 32;

/// The variables of a route, percent-decoded once.
pub(super) struct Path<T>(pub(super) T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(Failure::bad_request)
    }
}

/// The query string.
pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        // The parser would put U+FFFD in place of bad bytes, and so name another key.
        if percent_encoding::percent_decode_str(parts.uri.query().unwrap_or_default()).decode_utf8().is_err()
        {
            return Err(Failure::bad_request("the query string is not UTF-8: write a binary key in hex"));
        }
        axum::extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(Failure::bad_request)
    }
}

/// A JSON body. Its `Content-Type` is not checked, so that `curl -d` works; the guard keeps out forms.
pub(super) struct Body<T> {
    pub(super) value: T,
    _share: Share,
}

impl<T: DeserializeOwned> FromRequest<Arc<Service>> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, Failure> {
        let mut share = service.budget.share();
        let bytes =
            tokio::time::timeout(service.client_timeout, collect(request.into_body(), &mut share)).await;
        let bytes = bytes.map_err(|_| {
            Failure::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within client_timeout")
        })??;
        share.try_hold(bytes.len() + ITEM_BYTES * bytes.iter().filter(|byte| **byte == b',').count())?;
        serde_json::from_slice(&bytes).map(|value| Self { value, _share: share }).map_err(|cause| {
            // The cause may quote the whole body.
            Failure::bad_request(format!(
                "the body is not the JSON that this route takes: {:.300}",
                cause.to_string()
            ))
        })
    }
}

async fn collect(body: axum::body::Body, share: &mut Share) -> Result<Vec<u8>, Failure> {
    let check = |size: u64| {
        if size > MAX_REQUEST_BYTES as u64 {
            let message =
                format!("a body may have at most {} MiB: send it in parts", MAX_REQUEST_BYTES >> 20);
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(())
    };
    check(body.size_hint().lower())?;
    let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
    loop {
        let piece = tokio::select! {
            biased;
            piece = pieces.try_next() => piece.map_err(Failure::bad_request)?,
            refusal = share.overstayed() => return Err(refusal.into()),
        };
        let Some(piece) = piece else { return Ok(bytes) };
        check((bytes.len() + piece.len()) as u64)?;
        share.try_hold(bytes.len() + piece.len())?;
        bytes.extend_from_slice(&piece);
    }
}
