//! Counts a large response against `client_memory` until it has been sent.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::error::Failure;
use crate::budget::Budget;

/// Gives `response`, or a refusal if there is no room for it. `hang_up` is cancelled if the client is too slow.
pub(super) fn counted(
    mut response: Response,
    is_read: bool,
    budget: &Arc<Budget>,
    hang_up: &CancellationToken,
) -> Response {
    let mut share = match budget.reserve(response.body().size_hint().lower() as usize) {
        Ok(None) => return response,
        Ok(Some(share)) => share,
        // The write stands, and an error would invite a repeat.
        Err(_) if !is_read && response.status().is_success() => {
            return StatusCode::NO_CONTENT.into_response();
        }
        Err(refusal) => return Failure::from(refusal).into_response(),
    };
    let (sent, hang_up) = (CancellationToken::new(), hang_up.clone());
    let sending = Arc::new(sent.clone().drop_guard());
    tokio::spawn(async move {
        if sent.run_until_cancelled(share.overstayed()).await.is_some() {
            hang_up.cancel();
        }
    });
    // A stream has no length, and would be sent in chunks.
    if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    // hyper drops a body once it has queued its bytes, so it is the bytes that must tell when they have left.
    let watched = move |bytes| Bytes::from_owner(Piece { bytes, _sending: sending.clone() });
    response.map(|body| Body::from_stream(body.into_data_stream().map_ok(watched)))
}

struct Piece {
    bytes: Bytes,
    _sending: Arc<DropGuard>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
