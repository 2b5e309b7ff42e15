//! Leaderboards.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use forebay::{Score, Scored, Standing};
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::error::Failure;
use super::extract::{Body, Path, Query};
use super::{Node, done};
use crate::service::{Service, excerpt};

const DEFAULT_TOP: usize = 10;

pub(super) fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/leaderboards/{name}", get(page).delete(clear))
        .route("/v1/leaderboards/{name}/{member}", get(standing).put(set).delete(remove))
        .route("/v1/leaderboards/{name}/{member}/increment", post(add))
}

type Member = Path<(String, String)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    top: Option<usize>,
    offset: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Neighbours {
    around: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    score: Number,
}

#[derive(Serialize)]
struct Changed {
    member: String,
    #[serde(flatten)]
    scored: Scored,
}

/// An integer is checked as an integer: as a float, one just past 2^53 would be rounded into range.
impl Score for &Change {
    fn exact(self) -> Option<f64> {
        self.score.as_i64().map_or_else(|| self.score.as_f64()?.exact(), Score::exact)
    }
}

impl std::fmt::Debug for Change {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}", self.score)
    }
}

async fn page(
    State(service): Node,
    Path(name): Path<String>,
    Query(page): Query<Page>,
) -> Result<Json<Vec<Standing>>, Failure> {
    let board = service.leaderboard(&name);
    Ok(Json(board.page(page.offset.unwrap_or(0), page.top.unwrap_or(DEFAULT_TOP)).await?))
}

async fn standing(
    State(service): Node,
    Path((name, member)): Member,
    Query(neighbours): Query<Neighbours>,
) -> Result<Response, Failure> {
    let board = service.leaderboard(&name);
    let found = match neighbours.around {
        None => board.get(&member).await?.map(|standing| Json(standing).into_response()),
        Some(reach) => {
            let standings = board.around(&member, reach).await?;
            (!standings.is_empty()).then(|| Json(standings).into_response())
        }
    };
    found.ok_or_else(|| {
        Failure::new(
            StatusCode::NOT_FOUND,
            format!("{:?} has no rank on this leaderboard", excerpt(member.as_bytes())),
        )
    })
}

async fn set(
    State(service): Node,
    Path((name, member)): Member,
    change: Body<Change>,
) -> Result<Json<Changed>, Failure> {
    let scored = service.leaderboard(&name).set(&member, &change.value).await?;
    Ok(Json(Changed { member, scored }))
}

async fn add(
    State(service): Node,
    Path((name, member)): Member,
    change: Body<Change>,
) -> Result<Json<Changed>, Failure> {
    let scored = service.leaderboard(&name).add(&member, &change.value).await?;
    Ok(Json(Changed { member, scored }))
}

async fn remove(State(service): Node, Path((name, member)): Member) -> Result<StatusCode, Failure> {
    done(service.leaderboard(&name).remove(&member).await.map(drop))
}

async fn clear(State(service): Node, Path(name): Path<String>) -> Result<StatusCode, Failure> {
    done(service.leaderboard(&name).clear().await)
}
