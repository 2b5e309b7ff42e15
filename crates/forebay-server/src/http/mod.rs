//! The HTTP API: its routes, and the limits on a connection.

mod error;
mod extract;
mod guard;
mod leaderboards;
mod operations;
mod rows;
mod sending;
mod visitors;
mod writes;

use std::future::ready;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, Request, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use futures_util::TryFutureExt;
use futures_util::future::Either;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use self::error::Failure;
use crate::listener::linger;
use crate::monitor::Monitor;
use crate::service::{Service, excerpt};

/// What a client is sent when the port has all the connections that it allows.
pub(crate) const TOO_MANY_CLIENTS: &str = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\n\
    Connection: close\r\nContent-Type: application/json\r\n\r\n\
    {\"error\":\"max number of clients reached: raise max_connections\"}";

/// The most bytes in a request line and its headers.
const MAX_HEAD_BYTES: usize = 64 << 10;

type Node = State<Arc<Service>>;

fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/rows/{cache}", get(rows::read_several))
        .route(
            "/v1/rows/{cache}/{key}",
            get(rows::read).put(writes::put).patch(writes::patch).delete(writes::delete),
        )
        .route("/v1/rows/{cache}/{key}/increment", post(writes::increment))
        .route("/v1/caches/{cache}", delete(rows::clear))
        .route("/v1/caches/{cache}/{key}", delete(rows::invalidate))
        .route("/v1/sync", post(async |State(service): Node| done(service.sync().await)))
        .route("/v1/flush", post(async |State(service): Node| done(service.flush().await)))
        .route("/v1/stats", get(async |State(service): Node| Json(service.stats())))
        .merge(leaderboards::routes())
        .merge(visitors::routes())
        .route("/healthz", get(async || Json(json!({ "status": "alive" }))))
        .route("/readyz", get(readiness))
}

#[derive(Clone)]
pub(crate) struct Api {
    service: Arc<Service>,
    router: TowerToHyperService<Router>,
}

impl Api {
    pub(crate) fn new(monitor: Arc<Monitor>) -> Self {
        let service = monitor.service.clone();
        let router = (routes().merge(operations::routes().with_state(monitor)))
            .fallback(no_such_route)
            .method_not_allowed_fallback(no_such_method);
        Self { router: TowerToHyperService::new(router.with_state(service.clone())), service }
    }

    /// Serves one client until it leaves, breaks a limit, or `stop` is cancelled.
    pub(crate) async fn serve(self, mut stream: TcpStream, stop: CancellationToken) {
        let (budget, hang_up) = (&self.service.budget, &CancellationToken::new());
        // The guard stands outside the router, so that no route can be added without it.
        let guarded = service_fn(|request: Request<Incoming>| {
            let is_read = request.method() == Method::GET;
            let response = match guard::admit(&self.service.tokens, &request) {
                Ok(()) => rows::hit(&self.service, &request),
                Err(failure) => Some(failure.into_response()),
            };
            let response = match response {
                Some(response) => Either::Left(ready(Ok(response))),
                None => Either::Right(self.router.call(request.map(Body::new))),
            };
            response.map_ok(move |response| sending::counted(response, is_read, budget, hang_up))
        });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.service.client_timeout)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(&mut stream), guarded);
        let outcome = tokio::select! {
            biased;
            outcome = &mut connection => outcome,
            () = hang_up.cancelled() => return,
            () = stop.cancelled() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                (&mut connection).await
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "dropped an HTTP client");
        }
        drop(connection);
        linger(stream).await;
    }
}

/// The answer to an operation that has no result.
fn done(outcome: Result<(), forebay::Error>) -> Result<StatusCode, Failure> {
    Ok(outcome.map(|()| StatusCode::NO_CONTENT)?)
}

async fn readiness(State(service): Node) -> Result<Json<Value>, Failure> {
    if !service.is_ready() {
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the caches are still being warmed"));
    }
    Ok(Json(json!({ "status": "ready" })))
}

async fn no_such_route(uri: Uri) -> Failure {
    // Under /v1/rows a 404 would be taken for "no such row".
    let status =
        if uri.path().starts_with("/v1/rows/") { StatusCode::BAD_REQUEST } else { StatusCode::NOT_FOUND };
    let hint = "a row is at /v1/rows/CACHE/KEY, with any '/' in the key written as %2F";
    Failure::new(status, format!("there is no route {}: {hint}", excerpt(uri.path().as_bytes())))
}

async fn no_such_method(method: Method) -> Failure {
    Failure::new(
        StatusCode::METHOD_NOT_ALLOWED,
        format!("this route does not take {method}: see the Allow header"),
    )
}
