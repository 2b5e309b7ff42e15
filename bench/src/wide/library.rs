//! The library's calls, in a process of their own so that its memory can be told.

use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use forebay::{Cache, Document, Durability, Forebay, Write};
use forebay_sql::{Database, Json};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::process::Command;

use super::inputs::{Input, LIST_ROWS, QUERY, Setting};
use super::jobs::{self, Call, Interface, Mode, Node, Report};
use crate::harness::peak;
use crate::server::ROLE;

pub const LIBRARY: &str = "library";
const FILTER_LIMIT: Duration = Duration::from_secs(300);

pub async fn in_own_process(setting: &Setting) -> Result<Report> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(ROLE, LIBRARY).arg(serde_json::to_string(setting)?).stdout(Stdio::piped()).kill_on_drop(true);
    let output = command.spawn()?.wait_with_output().await?;
    serde_json::from_slice(&output.stdout).context("the library's jobs failed: the cause is above")
}

pub async fn play() -> Result<ExitCode> {
    let setting = serde_json::from_str(&std::env::args().nth(1).context("give a setting")?)?;
    println!("{}", serde_json::to_string(&jobs::run(Interface::Library, &setting).await?)?);
    Ok(ExitCode::SUCCESS)
}

struct Library {
    setting: Setting,
    forebay: Forebay,
    caches: Vec<Cache<String, Json>>,
    row: Document,
}

pub async fn start(setting: &Setting, mode: Mode) -> Result<Arc<dyn Node>> {
    let forebay = Forebay::builder("bench").redis(&setting.redis).connect().await?;
    let (database, mut caches) = (Database::connect(&setting.database).await?, Vec::new());
    for name in (0..setting.caches).map(|cache| format!("t{cache}")) {
        let rows = match setting.input {
            Input::List => {
                database.table(&name).key(["owner"]).many().order_by("id DESC").limit(LIST_ROWS / 2)
            }
            Input::Query => database.query(QUERY).key(["id"]).depends(&name, ["id"]),
            _ => database.table::<Json>(&name),
        };
        let rows = rows.await?;
        let cache = forebay.cache(&name).source(rows.clone());
        caches.push(match mode {
            Mode::First | Mode::Second => cache.build()?,
            Mode::Filtered => cache.bloom(0.005).build()?,
            Mode::Through => cache.write_through(rows.sink(&["n"]).await?).build()?,
            Mode::Behind => {
                cache.write_behind(rows.sink(&["n"]).await?).durability(Durability::Memory).build().await?
            }
        });
    }
    forebay.sync().await?;
    let row = Document::new(&serde_json::from_str::<serde_json::Value>(&setting.row())?)?;
    Ok(Arc::new(Library { setting: setting.clone(), forebay, caches, row }))
}

impl Node for Library {
    fn call(&self, call: Call, _: usize, i: u64) -> BoxFuture<'_, Result<()>> {
        async move {
            let Self { setting, forebay, caches, row } = self;
            let (cache, key) = setting.key(i);
            let cache = &caches[cache as usize];
            match call {
                Call::Get => ensure!(cache.get(&key).await?.is_some(), "a row is missing"),
                Call::GetMany => {
                    ensure!(
                        cache.get_many(&setting.page(i).1).await?.iter().all(Option::is_some),
                        "a row is missing"
                    );
                }
                Call::Invalidate => cache.invalidate(&key).await?,
                Call::Clear => cache.clear().await?,
                Call::Sync => forebay.sync().await?,
                Call::Warm | Call::Audit => {
                    ensure!(self.visit_all(call).await? >= setting.keys, "keys were left out")
                }
                Call::Filter => tokio::time::timeout(FILTER_LIMIT, self.until_filtered()).await?,
                Call::Put => drop(cache.write(&key, Write::Put(row.clone())).await?),
                Call::Increment => drop(cache.increment(&key, "n", 1).await?),
                Call::Flush => forebay.flush().await?,
                Call::Lock => drop(forebay.lock(&key).acquire().await?.release().await?),
                Call::Score => drop(forebay.leaderboard("board").add(&key, i as f64).await?),
                Call::Rank => {
                    ensure!(forebay.leaderboard("board").get(&key).await?.is_some(), "a rank is missing")
                }
                Call::Visit => forebay.visitors("page").record(&[key]).await?,
                Call::Count => {
                    let visitors = forebay.visitors("page");
                    let today = visitors.today();
                    ensure!(visitors.count_between(today.yesterday()?, today).await? > 0, "nobody came");
                }
            }
            Ok(())
        }
        .boxed()
    }

    fn close(&self) -> BoxFuture<'_, Result<f64>> {
        self.forebay.close().map(|()| peak("self")).boxed()
    }
}

impl Library {
    /// Warms or audits every cache, and gives the number of keys.
    async fn visit_all(&self, call: Call) -> Result<u64> {
        let mut keys = 0;
        for cache in &self.caches {
            keys += if call == Call::Warm {
                cache.warm_all(drop).await?
            } else {
                cache.audit(drop).await?.checked
            };
        }
        Ok(keys)
    }

    async fn until_filtered(&self) {
        while self.forebay.stats().caches.iter().any(|cache| cache.filter_bytes.is_none()) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}
