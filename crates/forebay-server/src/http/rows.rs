//! Reading and invalidating rows.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use forebay::{Answer, Tier};
use forebay_sql::Json;

use super::error::Failure;
use super::extract::{Path, Query};
use super::{Node, done};
use crate::service::{Served, Service, excerpt, invalidate_many, read_many, size_of_rows};

const FOREBAY_SOURCE: HeaderName = HeaderName::from_static("forebay-source");

/// Answers the commonest request ahead of the router, which would cost more than the rest: a plain `GET` of a row that
/// memory has.
pub(super) fn hit<B>(service: &Service, request: &Request<B>) -> Option<Response> {
    let (cache, key) = request.uri().path().strip_prefix("/v1/rows/")?.split_once('/')?;
    let is_plain = !key.is_empty() && !key.bytes().any(|byte| matches!(byte, b'/' | b'%'));
    if !is_plain || request.method() != Method::GET || wants_sync(request.headers()) {
        return None;
    }
    let cache = service.cache(cache.as_bytes()).ok().filter(|cache| !cache.keyless)?;
    let answer = cache.in_memory(key)?;
    Some(respond(cache, key, answer, request.headers()))
}

pub(super) async fn read(
    State(service): Node,
    Path((cache, key)): Path<(String, String)>,
    request: Request,
) -> Result<Response, Failure> {
    let cache = service.cache(cache.as_bytes())?;
    read_one(&service, cache, Some(&key), &request.into_parts().0.headers).await
}

pub(super) async fn read_several(
    State(service): Node,
    Path(cache): Path<String>,
    Query(parameters): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let cache = service.cache(cache.as_bytes())?;
    if parameters.is_empty() {
        return read_one(&service, cache, None, &headers).await;
    }
    let mut keys = Vec::with_capacity(parameters.len());
    for (name, key) in parameters {
        if name != "key" {
            let name = excerpt(name.as_bytes());
            return Err(Failure::bad_request(format!("unknown parameter {name:?}: write ?key=1&key=2")));
        }
        cache.key(Some(key.as_bytes()))?;
        keys.push((cache, key));
    }
    if wants_sync(&headers) {
        service.sync().await?;
    }
    let answers = read_many(&keys, &service.budget).await?;
    let mut body = Vec::with_capacity(size_of_rows(&answers) + "null,".len() * answers.len() + 1);
    for answer in &answers {
        body.push(if body.is_empty() { b'[' } else { b',' });
        body.extend_from_slice(answer.value.as_deref().map_or(b"null", Json::as_ref));
    }
    body.push(b']');
    let farthest = answers.iter().map(|answer| answer.from).max_by_key(distance).unwrap_or(Tier::Memory);
    Ok(from(farthest, tagged(body.into(), &headers)))
}

pub(super) async fn invalidate(
    State(service): Node,
    Path((cache, key)): Path<(String, String)>,
) -> Result<StatusCode, Failure> {
    let cache = service.cache(cache.as_bytes())?;
    cache.key(Some(key.as_bytes()))?;
    done(invalidate_many(&[(cache, key)]).await)
}

pub(super) async fn clear(State(service): Node, Path(cache): Path<String>) -> Result<StatusCode, Failure> {
    done(service.cache(cache.as_bytes())?.clear().await)
}

async fn read_one(
    service: &Service,
    cache: &Served,
    key: Option<&str>,
    headers: &HeaderMap,
) -> Result<Response, Failure> {
    let key = cache.key(key.map(str::as_bytes))?;
    if wants_sync(headers) {
        service.sync().await?;
    }
    let answer = match cache.in_memory(key) {
        Some(answer) => answer,
        None => {
            let _room = service.budget.reserve(cache.row_size.get())?;
            cache.read(key).await?
        }
    };
    Ok(respond(cache, key, answer, headers))
}

fn respond(cache: &Served, key: &str, answer: Answer<Json>, headers: &HeaderMap) -> Response {
    let missing =
        || format!("the cache {:?} has no row with the key {:?}", cache.name(), excerpt(key.as_bytes()));
    let response = match answer.value {
        Some(row) => tagged(body(row), headers),
        None => Failure::new(StatusCode::NOT_FOUND, missing()).into_response(),
    };
    from(answer.from, response)
}

/// A row as a body, without a copy of it.
pub(super) fn body(row: Arc<Json>) -> Bytes {
    struct Row(Arc<Json>);
    impl AsRef<[u8]> for Row {
        fn as_ref(&self) -> &[u8] {
            (*self.0).as_ref()
        }
    }
    Bytes::from_owner(Row(row))
}

fn wants_sync(headers: &HeaderMap) -> bool {
    items(headers, CACHE_CONTROL).any(|directive| directive.eq_ignore_ascii_case(b"no-cache"))
}

/// The items of a header that is a list.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

/// A response with an ETag made from its body, so that it is the same on every node.
fn tagged(body: Bytes, request: &HeaderMap) -> Response {
    let digest = xxhash_rust::xxh3::xxh3_64(&body);
    let mut tag = [b'"'; 18];
    hex::encode_to_slice(digest.to_be_bytes(), &mut tag[1..17]).expect("16 digits fit");
    let known = items(request, IF_NONE_MATCH)
        .any(|item| item == b"*" || item.strip_prefix(b"W/").unwrap_or(item) == tag);
    let mut response = Response::new(if known { Body::empty() } else { body.into() });
    if known {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    response.headers_mut().insert(ETAG, HeaderValue::from_bytes(&tag).expect("hex is a valid header"));
    response
}

/// Marks where an answer came from, and keeps proxies from serving it again unchecked, which would undo G3.
fn from(tier: Tier, mut response: Response) -> Response {
    response.headers_mut().insert(FOREBAY_SOURCE, HeaderValue::from_static(tier.as_str()));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// Orders the tiers so that a batch with one stale row is marked stale.
fn distance(tier: &Tier) -> Option<usize> {
    [Tier::Filter, Tier::Memory, Tier::Redis, Tier::Database, Tier::Stale]
        .iter()
        .position(|known| known == tier)
}
