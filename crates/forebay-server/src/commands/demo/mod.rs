//! `forebay demo`: a real server over a generated shop, in a folder that is removed at the end.

mod shop;
mod traffic;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rusqlite::{Connection, OpenFlags};

use super::serve::Addresses;
use super::terminal::say;
use super::{environment, start_logging};
use crate::{Config, Server};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Demo {
    #[command(flatten)]
    addresses: Addresses,
    #[command(subcommand)]
    aside: Option<Aside>,
}

#[derive(Subcommand)]
enum Aside {
    /// Change the demo's database behind the server's back, as another application would
    Sql {
        /// The SQLite file that the demo printed
        file: PathBuf,
        /// An INSERT, UPDATE or DELETE
        statement: String,
    },
}

impl Demo {
    pub(super) async fn run(self) -> Result<ExitCode> {
        if let Some(Aside::Sql { file, statement }) = self.aside {
            let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.execute_batch(&statement)?;
            say(format_args!("Rows changed: {}", connection.total_changes()));
            return Ok(ExitCode::SUCCESS);
        }
        start_logging("warn");
        let folder =
            tempfile::TempDir::with_prefix("forebay-demo-").context("cannot make a folder for the demo")?;
        let (database, file) = (folder.path().join("shop.db"), folder.path().join("forebay.toml"));
        shop::create(&database).context("cannot generate the shop")?;
        std::fs::write(&file, include_str!("forebay.toml")).context("cannot write the demo's config")?;
        let mut config = Config::load(&file)?;
        // The demo keeps away from any real database or Redis that the environment names.
        config.apply_environment(|name| environment(name).filter(|_| name == "FOREBAY_TOKEN"));
        let has_token = config.token.is_some();
        let started = |server: &Server| {
            say(tour(server, &database, &file, has_token));
            tokio::spawn(traffic::make(server.monitor.clone()));
        };
        self.addresses.serve(config, started).await
    }
}

fn tour(server: &Server, database: &Path, config: &Path, has_token: bool) -> String {
    let (curl_token, cli_token) =
        if has_token { (" --oauth2-bearer \"$FOREBAY_TOKEN\"", " -a \"$FOREBAY_TOKEN\"") } else { ("", "") };
    let (rows, resp) = (format!("http://{}/v1/rows", server.http_address()), server.resp_address());
    let curl = format!("curl -w '\\n'{curl_token}");
    let forebay = quoted(&std::env::current_exe().unwrap_or_else(|_| "forebay".into()));
    format!(
        "
A generated shop of {products} products is in SQLite, behind three caches. In another terminal:

Read a row twice. The Forebay-Source header says `database`, then `memory`:
  {curl} -i {rows}/product/42

Read a list and a join:
  {curl} {rows}/reviews/42
  {curl} {rows}/product_page/42

Change the database from another process, without telling the cache, and read again:
  {forebay} demo sql {database} 'UPDATE product SET price = 9.99 WHERE id = 42'
  {curl} {rows}/product_page/42

Any Redis client gets the same rows:
  redis-cli -h {host} -p {port}{cli_token} GET product:42

The dashboard is at http://{http}/
{notice}

The whole config is in {config}. Ctrl-C stops the demo and removes its files.",
        http = server.http_address(),
        notice = traffic::NOTICE,
        products = shop::PRODUCTS,
        database = quoted(database),
        config = config.display(),
        host = resp.ip(),
        port = resp.port(),
    )
}

/// A path as a shell must be given it.
fn quoted(path: &Path) -> String {
    let path = path.display().to_string();
    let is_plain = path.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter));
    if is_plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
