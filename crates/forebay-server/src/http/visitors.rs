//! Counts of distinct visitors.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use forebay::Date;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::Failure;
use super::extract::{Body, Path, Query};
use super::{Node, done};
use crate::service::{Service, excerpt};

pub(super) fn routes() -> Router<Arc<Service>> {
    Router::new().route("/v1/visitors/{page}", get(count).post(record))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Visits {
    visitors: Vec<String>,
    day: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Days {
    from: Option<String>,
    to: Option<String>,
}

async fn record(
    State(service): Node,
    Path(page): Path<String>,
    body: Body<Visits>,
) -> Result<StatusCode, Failure> {
    let visitors = service.visitors(&page);
    let day = day_or(body.value.day, visitors.today())?;
    done(visitors.record_on(day, &body.value.visitors).await)
}

async fn count(
    State(service): Node,
    Path(page): Path<String>,
    Query(days): Query<Days>,
) -> Result<Json<Value>, Failure> {
    let visitors = service.visitors(&page);
    let to = day_or(days.to, visitors.today())?;
    let count = visitors.count_between(day_or(days.from, to)?, to).await?;
    Ok(Json(json!({ "count": count })))
}

/// Takes a date alone. One with a time and an offset may fall on another day in the configured zone.
fn day_or(text: Option<String>, default: Date) -> Result<Date, Failure> {
    let Some(text) = text else { return Ok(default) };
    text.parse().ok().filter(|day: &Date| day.to_string() == text).ok_or_else(|| {
        Failure::bad_request(format!("{:?} is not a day: write it as 2027-01-31", excerpt(text.as_bytes())))
    })
}
