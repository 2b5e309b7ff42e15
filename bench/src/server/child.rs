//! This program run again as a server, which saves building another.

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use forebay_testkit::{Database, Process, Redis, free_port};
use mysql_async::Pool;
use tokio::net::TcpListener;

use crate::harness::peak;
use crate::products::{self, Product};

/// The variable that makes this program a server.
pub const ROLE: &str = "BENCH_ROLE";
const FOREBAY: &str = "forebay";
pub const BARE: &str = "bare";
pub const MYSQL: &str = "mysql";
/// The product with which bare axum answers every request.
pub const BARE_ID: u64 = 12_345;

pub struct Child {
    process: Process,
    pub id: u32,
    pub resp: u16,
    pub http: u16,
}

impl Child {
    pub fn forebay(redis: &Redis, database: &Database, memory: &str) -> Result<Self> {
        let (database, redis) = (database.url(), redis.url());
        Self::serving(&format!(
            "database = '{database}'\nredis = '{redis}'\nmemory = '{memory}'\n[cache.product]"
        ))
    }

    pub fn serving(config: &str) -> Result<Self> {
        let (process, resp, http) = (Process::new(), free_port(), free_port());
        let config = format!("resp = '127.0.0.1:{resp}'\nhttp = '127.0.0.1:{http}'\n{config}");
        std::fs::write(process.directory().join("forebay.toml"), config)?;
        Ok(Self { resp, ..Self::start(process, FOREBAY, &["serve"], http)? })
    }

    /// Runs a command of `forebay`. Gives its output, and the peak of its memory in MB.
    pub async fn run(config: &str, arguments: &[&str]) -> Result<(String, f64)> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("forebay.toml"), config)?;
        let mut command = tokio::process::Command::from(command(FOREBAY, arguments)?);
        let output = command.current_dir(&folder).kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok((String::from_utf8(output.stdout)?, std::fs::read_to_string(folder.path().join("peak"))?.parse()?))
    }

    /// Lets it shut down in good order. Gives the peak of its memory in MB.
    pub fn stop(&self) -> Result<f64> {
        let peak = peak(self.id);
        self.process.terminate();
        ensure!(self.process.wait().success(), "the server failed: {}", self.process.log());
        peak
    }

    pub fn axum(role: &str, database: &Database) -> Result<Self> {
        let http = free_port();
        Self::start(Process::new(), role, &[&format!("127.0.0.1:{http}"), &database.url()], http)
    }

    fn start(process: Process, role: &str, arguments: &[&str], http: u16) -> Result<Self> {
        process.start(&command(role, arguments)?);
        process.wait_until_ready(role, || process.log().contains("HTTP on"));
        let id = std::fs::read_to_string(process.directory().join("pid"))?.parse()?;
        Ok(Self { process, id, resp: 0, http })
    }
}

fn command(role: &str, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    // These would send the server to whatever database its user last worked with.
    for setting in ["FOREBAY_DATABASE", "FOREBAY_REDIS", "FOREBAY_TOKEN", "FOREBAY_READ_TOKEN"] {
        command.env_remove(setting);
    }
    command.args(arguments).env(ROLE, role);
    Ok(command)
}

pub async fn play(role: &str) -> Result<ExitCode> {
    std::fs::write("pid", std::process::id().to_string())?;
    if role == FOREBAY {
        let code = forebay_server::run().await;
        std::fs::write("peak", peak("self")?.to_string())?;
        return Ok(code);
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
