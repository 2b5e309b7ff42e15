//! The manual's short Rust examples, which lack the lines that a doc test would need. They are compiled here, and
//! `docs.rs` checks that they are the same.

#![allow(dead_code, unused_variables, reason = "they are not run")]

use std::error::Error;
use std::time::Duration;

use forebay::{Cache, Forebay, TimeZone};
use forebay_sql::Database;

#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
struct Product {}

type Film = Product;

async fn ship(token: u64) {}

#[rustfmt::skip]
async fn readme(url: &str, database: Database) -> Result<(), Box<dyn Error>> {
    let forebay = Forebay::builder("shop").redis(url).connect().await?;
    let products: Cache<u64, Product> = forebay.cache("product").source(database.table("product").await?).build()?;
    let kettle = products.get(&42).await?;
    Ok(())
}

#[rustfmt::skip]
async fn sources(forebay: Forebay) -> Result<(), Box<dyn Error>> {
    let database = Database::connect("mysql://app:secret@127.0.0.1/shop").await?;
    let products: Cache<u64, Product> =
        forebay.cache("product").source(database.table("product").await?).build()?;
    Ok(())
}

#[rustfmt::skip]
async fn following(forebay: Forebay) -> Result<(), Box<dyn Error>> {
    let database = Database::connect("mysql://forebay:secret@db/shop").await?;
    let films: Cache<u64, Film> =
        forebay.cache("film").invalidated_by(database.changes("film", ["film_id"]).await?).build()?;
    Ok(())
}

#[rustfmt::skip]
async fn evict_rule(forebay: Forebay, database: Database) -> Result<(), Box<dyn Error>> {
    let rule = database.evict_rule("users", ["users::{id}", "names::{name}"], None).await?;
    let eviction = forebay.evict(rule).redis("redis://127.0.0.1:6379/2").start().await?;   // runs until dropped
    forebay.sync().await?;                                                                 // it is following now
    Ok(())
}

#[rustfmt::skip]
async fn second_delete(forebay: Forebay) -> Result<(), Box<dyn Error>> {
    let products = forebay.cache("product").invalidate_again_after(Duration::from_secs(2)).build()?;
    let typed: Cache<u64, Product> = products;
    Ok(())
}

#[rustfmt::skip]
async fn lock(forebay: Forebay) -> Result<(), Box<dyn Error>> {
    let guard = forebay.lock("order:7").wait(Duration::from_secs(3)).acquire().await?;
    tokio::select! {
        () = ship(guard.token()) => {}
        () = guard.lost() => {}      // stop: another may be about to hold it
    }
    guard.release().await?;          // or drop the guard
    Ok(())
}

#[rustfmt::skip]
async fn leaderboard(forebay: Forebay) -> Result<(), Box<dyn Error>> {
    let board = forebay.leaderboard("sales").keep(1000);
    board.add("kettle", 3).await?;
    for entry in board.top(10).await? {
        println!("{}. {} ({})", entry.rank, entry.member, entry.score);
    }
    Ok(())
}

#[rustfmt::skip]
async fn visitors(forebay: Forebay) -> Result<(), Box<dyn Error>> {
    let home = forebay.visitors("/home").time_zone(TimeZone::get("Asia/Shanghai")?);
    home.record(&["user-17"]).await?;
    let today = home.today();
    let this_month = home.count_between(today.first_of_month(), today).await?;
    Ok(())
}
