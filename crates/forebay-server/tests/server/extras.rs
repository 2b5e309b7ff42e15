//! Leaderboards and visitor counts over HTTP.

use forebay_testkit::Redis;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::json;

use crate::shop::Tiny;

#[test]
fn a_leaderboard_ranks_adds_and_keeps_its_cap() {
    let (tiny, redis) = (Tiny::new(), Redis::start());
    let caps = "leaderboard.'*'.cap = 3\nleaderboard.open = {}";
    let node = tiny.node(&format!("redis = {:?}\nredis_timeout = '30s'\n{caps}", redis.url()));
    let ask = |method: &str, path: &str, body: &str| {
        node.request(&format!("{method} /v1/leaderboards/{path}"), &[], body)
    };
    for board in ["week", "open"] {
        for (member, score) in [("ann", "5"), ("b%2Fob", "7.5"), ("cy", "2"), ("di", "1")] {
            assert_eq!(
                ask("PUT", &format!("{board}/{member}"), &format!(r#"{{"score": {score}}}"#)).status,
                200
            );
        }
    }
    let standing =
        |member: &str, score: u32, rank: u32| json!({ "member": member, "score": score, "rank": rank });
    assert_eq!(ask("POST", "week/ann/increment", r#"{"score": 4}"#).json(), standing("ann", 9, 1));
    let bob = json!({ "member": "b/ob", "score": 7.5, "rank": 2 });
    assert_eq!(ask("GET", "week", "").json(), json!([standing("ann", 9, 1), bob, standing("cy", 2, 3)]));
    assert_eq!(ask("GET", "week?top=1&offset=1", "").json(), json!([bob]));
    assert_eq!(ask("GET", "week/cy?around=1", "").json(), json!([bob, standing("cy", 2, 3)]));
    assert_eq!(ask("GET", "open/di", "").json(), standing("di", 1, 4));
    ask("GET", "week/di", "").assert_error(404, "no rank");
    ask("POST", "week/di/increment", r#"{"score": 1}"#).assert_error(409, "di");
    ask("PUT", "week/ann", r#"{"score": 9007199254740993}"#)
        .assert_error(400, "9007199254740993 is out of range");
    ask("PUT", "week/ann", r#"{"points": 1}"#).assert_error(400, "expected `score`");
    ask("PUT", "week/ann", "{").assert_error(400, "not the JSON");
    ask("GET", "week?top=-1", "").assert_error(400, "top");
    assert_eq!(ask("DELETE", "week/ann", "").status, 204);
    assert_eq!(ask("GET", "week/cy", "").json(), standing("cy", 2, 2));
    assert_eq!(ask("DELETE", "week", "").status, 204);
    assert_eq!(ask("GET", "week", "").json(), json!([]));
}

#[test]
fn visitors_count_once_over_a_range_of_days() {
    let (tiny, redis) = (Tiny::new(), Redis::start());
    let settings = "visitors = { retention = '30d', time_zone = 'UTC' }";
    let node = tiny.node(&format!("redis = {:?}\nredis_timeout = '30s'\n{settings}", redis.url()));
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let [earlier, later, too_old] = [6, 5, 40].map(|days| today - days.days());
    let record = |body: serde_json::Value| node.request("POST /v1/visitors/home", &[], &body.to_string());
    assert_eq!(record(json!({ "visitors": ["a", "b"], "day": earlier })).status, 204);
    assert_eq!(record(json!({ "visitors": ["b", "c", "d"], "day": later })).status, 204);
    assert_eq!(record(json!({ "visitors": ["e"] })).status, 204);
    for (query, count) in [
        (format!("to={earlier}"), 2),
        (format!("from={earlier}&to={later}"), 4),
        (format!("from={earlier}"), 5),
    ] {
        assert_eq!(node.get(&format!("/v1/visitors/home?{query}")).json(), json!({ "count": count }));
    }
    assert_eq!(node.get("/v1/visitors/other").json(), json!({ "count": 0 }));
    node.get(&format!("/v1/visitors/home?from={too_old}")).assert_error(400, "30 days");
    node.get(&format!("/v1/visitors/home?since={later}")).assert_error(400, "since");
    record(json!({ "visitors": ["a"], "day": format!("{later}T23:00-08:00") }))
        .assert_error(400, "not a day");
}

#[test]
fn both_say_that_they_need_redis() {
    let tiny = Tiny::new();
    let node = tiny.node("");
    node.get("/v1/leaderboards/week").assert_error(503, "Redis");
    node.get("/v1/visitors/home").assert_error(503, "Redis");
}
