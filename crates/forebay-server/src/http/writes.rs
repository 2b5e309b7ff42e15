//! Writing rows.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use forebay::{Document, Error, Write};
use serde_json::value::RawValue;

use super::Node;
use super::error::Failure;
use super::extract::{Body, Path};

type Row = Path<(String, String)>;
/// A fault in the body is told only once the cache is known to take writes.
type Given<T> = Result<Body<T>, Failure>;

pub(super) async fn put(node: Node, row: Row, body: Given<Box<RawValue>>) -> Result<Response, Failure> {
    write(node, row, made(&body, |json| Document::new(json).map(Write::Put))).await
}

pub(super) async fn patch(node: Node, row: Row, body: Given<Box<RawValue>>) -> Result<Response, Failure> {
    write(node, row, made(&body, |json| Document::new(json).map(Write::Update))).await
}

pub(super) async fn delete(node: Node, row: Row) -> Result<Response, Failure> {
    write(node, row, Ok(Write::Delete)).await
}

pub(super) async fn increment(
    node: Node,
    row: Row,
    body: Given<BTreeMap<String, i64>>,
) -> Result<Response, Failure> {
    write(node, row, made(&body, |amounts| Ok(Write::Increment(amounts.clone().into_iter().collect())))).await
}

/// It borrows the body, which counts against `client_memory` for as long as it lives.
fn made<T>(body: &Given<T>, make: impl FnOnce(&T) -> Result<Write, Error>) -> Result<Write, Failure> {
    Ok(make(&body.as_ref().map_err(Failure::clone)?.value)?)
}

/// Answers with the row where that is cheap. Reading a put that is still queued could force a flush.
async fn write(
    State(service): Node,
    Path((cache, key)): Row,
    write: Result<Write, Failure>,
) -> Result<Response, Failure> {
    let cache = service.cache(cache.as_bytes())?;
    cache.writing()?;
    let write = write?;
    let shows_row = match write {
        Write::Delete => false,
        Write::Increment(_) => true,
        Write::Put(_) | Write::Update(_) => !cache.writes_behind(),
    };
    service.write(cache, &key, write).await?;
    let row = if shows_row { cache.written_row(&key).await } else { None };
    Ok(match row {
        Some(row) => ([(CONTENT_TYPE, "application/json")], super::rows::body(row)).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}
