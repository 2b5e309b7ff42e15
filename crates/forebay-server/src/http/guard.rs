//! Who may make a request. A web page that the user visits can reach loopback, and must get nothing there.
//!
//! - A page of another site is known by `Sec-Fetch-Site` or `Origin`, which browsers set and pages cannot.
//! - A page whose own name was rebound to 127.0.0.1 counts as this site, but sends that name as `Host`. With a
//!   token any `Host` will do, as the page lacks the token.

use std::net::IpAddr;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};

use super::error::Failure;
use super::operations::is_dashboard;
use crate::access::{Access, READ_TOKEN_ONLY, Tokens};

const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub(super) fn admit<B>(tokens: &Tokens, request: &Request<B>) -> Result<(), Failure> {
    let headers = request.headers();
    let forbidden = |message| Err(Failure::new(StatusCode::FORBIDDEN, message));
    if !tokens.required() && !headers.get_all(HOST).iter().all(is_loopback) {
        return forbidden(
            "with no token, the Host header must be localhost or a loopback address: set `token`",
        );
    }
    // A link from elsewhere may open the dashboard, whose own requests are then of this origin.
    if is_cross_site(headers) && !is_dashboard(request.uri().path()) {
        return forbidden(
            "requests from a web page of another origin are refused: call this from your backend",
        );
    }
    let access = bearer(headers).map_or(tokens.anonymous(), |token| tokens.grant(token));
    match access {
        _ if access >= needs(request) => Ok(()),
        Access::None => Err(Failure::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong: send the header Authorization: Bearer TOKEN",
        )),
        _ => forbidden(READ_TOKEN_ONLY),
    }
}

fn needs<B>(request: &Request<B>) -> Access {
    match (request.method(), request.uri().path()) {
        (_, "/healthz" | "/readyz") => Access::None,
        (_, path) if is_dashboard(path) => Access::None,
        (&Method::GET | &Method::HEAD, _) | (_, "/v1/sync") => Access::Read,
        _ => Access::Write,
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

fn is_loopback(host: &HeaderValue) -> bool {
    let host = host.to_str().unwrap_or_default();
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    name == "127.0.0.1"
        || name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Another port of this machine is another origin too, though browsers call it `same-site`.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let is_ours = |origin: &HeaderValue| {
        let origin = origin.as_bytes();
        let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        authority
            .zip(headers.get(HOST))
            .is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host.as_bytes()))
    };
    headers.get(SEC_FETCH_SITE).is_some_and(|site| site != "same-origin" && site != "none")
        || headers.get(ORIGIN).is_some_and(|origin| !is_ours(origin))
}
