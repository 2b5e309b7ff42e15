//! Visitor counts.

use forebay::{Date, ErrorKind, Forebay, TimeZone, Visitors};
use forebay_testkit::{Cluster, Redis, Sentinel};
use jiff::ToSpan;

use crate::lock::node;

/// In a zone where it is about noon, so that the day does not change under a test.
fn page(node: &Forebay, name: &str) -> Visitors {
    let hour = TimeZone::UTC.to_datetime(jiff::Timestamp::now()).hour();
    node.visitors(name).time_zone(TimeZone::fixed(jiff::tz::offset(12 - hour)))
}

fn ago(page: &Visitors, days: i64) -> Date {
    page.today() - days.days()
}

/// Each day has its share of the million, and a tenth of the day before's come again.
async fn a_million_over_30_days(url: &str) {
    let home = page(&node(url).await, "}/home{");
    for day in 0..30 {
        let (first, last) = (day * 1_000_000 / 30, (day + 1) * 1_000_000 / 30);
        let ids = Vec::from_iter(((first - 3333).max(0)..last).map(|id| format!("user-{id}")));
        home.record_on(ago(&home, 29 - day), &ids).await.unwrap();
    }
    let (month, day) =
        (home.count_between(ago(&home, 29), home.today()).await.unwrap(), home.count(home.today()).await);
    println!("counted {month} of 1,000,000, and {day:?} of 36,667");
    assert!(month.abs_diff(1_000_000) <= 20_000 && day.unwrap().abs_diff(36_667) <= 733);
}

#[tokio::test]
async fn a_million_visitors_count_within_two_percent() {
    let redis = Redis::start();
    a_million_over_30_days(&redis.url()).await;
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*visitors*"]).len(), 31, "a count left a key behind");
}

#[tokio::test]
async fn a_million_visitors_count_within_two_percent_on_a_cluster() {
    a_million_over_30_days(&Cluster::start().url()).await;
}

#[tokio::test]
async fn a_range_counts_each_visitor_once_under_sentinel() {
    let sentinel = Sentinel::steady();
    let node = node(&sentinel.url()).await;
    let home = page(&node, "/home");
    home.record(&["ann", "bob", "ann"]).await.unwrap();
    home.record_on(ago(&home, 399), &["bob", "cy"]).await.unwrap();
    assert_eq!(home.count(home.today()).await.unwrap(), 2);
    assert_eq!(home.count_between(ago(&home, 398), ago(&home, 1)).await.unwrap(), 0);
    assert_eq!(home.count_between(ago(&home, 399), Date::MAX).await.unwrap(), 3);
    assert_eq!(page(&node, "/cart").count(home.today()).await.unwrap(), 0);
    let longest = home.retention_days(3660);
    assert_eq!(longest.count_between(ago(&longest, 3659), Date::MAX).await.unwrap(), 3);
}

#[tokio::test]
async fn a_range_that_is_not_all_there_is_an_error() {
    let redis = Redis::start();
    let week = page(&node(&redis.url()).await, "/home").retention_days(7);
    let (oldest, today) = (ago(&week, 6), week.today());
    week.record_on(oldest, &["ann"]).await.unwrap();
    let errors = [
        week.count_between(ago(&week, 7), today).await.err(),
        week.count_between(Date::MIN, today).await.err(),
        week.count_between(today, oldest).await.err(),
        week.record_on(ago(&week, 7), &["ann"]).await.err(),
        week.record_on(Date::MAX, &["ann"]).await.err(),
        week.record(&["ann", ""]).await.err(),
    ];
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Invalid); 6]);

    let key = redis.query::<Vec<String>>(&["KEYS", &format!("*{oldest}")]).remove(0);
    assert!((86_400..=3 * 86_400).contains(&redis.query::<i64>(&["TTL", &key])));
    redis.run(&["DEL", &key]);
    let error = week.clone().retention_days(400).count_between(ago(&week, 30), today).await.unwrap_err();
    assert!(error.to_string().contains(&oldest.to_string()), "{error}");
    assert_eq!(week.count_between(ago(&week, 5), today).await.unwrap(), 0);
    week.record_on(oldest, &["bob"]).await.unwrap();
    assert!(week.count(oldest).await.is_err(), "a later visitor does not hide the loss");
}

#[tokio::test]
async fn today_follows_the_time_zone_and_a_missing_redis_is_named() {
    let alone = Forebay::builder("shop").connect().await.unwrap();
    let today = |hours| alone.visitors("/").time_zone(TimeZone::fixed(jiff::tz::offset(hours))).today();
    assert!(today(-12) < today(13));
    assert!(alone.visitors("/").record(&["ann"]).await.unwrap_err().to_string().contains("need Redis"));
}
