//! This program run again as a server, which saves building another.

use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use forebay_testkit::{Database, Process, Redis, free_port};
use mysql_async::Pool;
use tokio::net::TcpListener;

use crate::products::{self, Product};

/// The variable that makes this program a server.
pub const ROLE: &str = "BENCH_ROLE";
const FOREBAY: &str = "forebay";
pub const BARE: &str = "bare";
pub const MYSQL: &str = "mysql";
/// The product with which bare axum answers every request.
pub const BARE_ID: u64 = 12_345;

pub struct Child {
    _process: Process,
    pub id: u32,
    pub resp: u16,
    pub http: u16,
}

impl Child {
    pub fn forebay(redis: &Redis, database: &Database, memory: &str) -> Result<Self> {
        let (process, resp, http) = (Process::new(), free_port(), free_port());
        let config = format!(
            "database = '{}'\nredis = '{}'\nmemory = '{memory}'\n\
             resp = '127.0.0.1:{resp}'\nhttp = '127.0.0.1:{http}'\n[cache.product]\n",
            database.url(),
            redis.url(),
        );
        std::fs::write(process.directory().join("forebay.toml"), config)?;
        Ok(Self { resp, ..Self::start(process, FOREBAY, &["serve"], http)? })
    }

    pub fn axum(role: &str, database: &Database) -> Result<Self> {
        let http = free_port();
        Self::start(Process::new(), role, &[&format!("127.0.0.1:{http}"), &database.url()], http)
    }

    fn start(process: Process, role: &str, arguments: &[&str], http: u16) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // These would send the server to whatever database its user last worked with.
        for setting in ["FOREBAY_DATABASE", "FOREBAY_REDIS", "FOREBAY_TOKEN", "FOREBAY_READ_TOKEN"] {
            command.env_remove(setting);
        }
        process.start(command.args(arguments).env(ROLE, role));
        process.wait_until_ready(role, || process.log().contains("HTTP on"));
        let id = std::fs::read_to_string(process.directory().join("pid"))?.parse()?;
        Ok(Self { _process: process, id, resp: 0, http })
    }
}

pub async fn play(role: &str) -> Result<ExitCode> {
    std::fs::write("pid", std::process::id().to_string())?;
    if role == FOREBAY {
        return Ok(forebay_server::run().await);
    }
    let argument = |index| std::env::args().nth(index).context("give an address and a database");
    let row = if role == BARE {
        let body: &[u8] = serde_json::to_vec(&Product::new(BARE_ID))?.leak();
        get(move || async move { ([(header::CONTENT_TYPE, "application/json")], body) })
    } else {
        get(select).with_state(products::pool(&argument(2)?)?)
    };
    let listener = TcpListener::bind(argument(1)?).await?;
    println!("HTTP on {}", listener.local_addr()?);
    let listener =
        listener.tap_io(|stream| stream.set_nodelay(true).expect("a TCP socket takes TCP_NODELAY"));
    axum::serve(listener, Router::new().route("/v1/rows/product/{id}", row)).await?;
    Ok(ExitCode::SUCCESS)
}

async fn select(State(pool): State<Pool>, Path(id): Path<u64>) -> Result<Json<Product>, StatusCode> {
    let product = Product::select(&pool, id).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    product.map(Json).ok_or(StatusCode::NOT_FOUND)
}
