//! The same calls to the `forebay` program: by the Redis protocol, by HTTP, and as commands.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Value};
use tokio::sync::Mutex;

use super::inputs::{Input, LIST_ROWS, QUERY, Setting};
use super::jobs::{Call, Interface, Mode, Node};
use crate::server::{Child, Http};

/// Tasks share this many connections of the Redis protocol, as with Lettuce or rueidis, so their calls are pipelined.
const SHARED_CONNECTIONS: usize = 8;
const REPLY_LIMIT: Duration = Duration::from_secs(60);

struct Server {
    setting: Setting,
    row: String,
    child: Child,
    /// One of the two is empty.
    resp: Vec<MultiplexedConnection>,
    http: Vec<Mutex<Http>>,
}

struct Commands {
    setting: Setting,
    peak: Mutex<f64>,
}

pub async fn start(interface: Interface, setting: &Setting, mode: Mode) -> Result<Arc<dyn Node>> {
    if interface == Interface::Command {
        return Ok(Arc::new(Commands { setting: setting.clone(), peak: Mutex::new(0.0) }));
    }
    let child = Child::serving(&config(setting, mode))?;
    let (mut resp, mut http) = (Vec::new(), Vec::new());
    let client = redis::Client::open(format!("redis://127.0.0.1:{}", child.resp))?;
    let patient = AsyncConnectionConfig::new().set_response_timeout(Some(REPLY_LIMIT));
    for task in 0..setting.tasks {
        if interface == Interface::Http {
            http.push(Mutex::new(Http::connect(child.http).await?));
        } else if task < SHARED_CONNECTIONS || setting.input == Input::Connections {
            resp.push(client.get_multiplexed_async_connection_with_config(&patient).await?);
        }
    }
    let server = Server { setting: setting.clone(), row: setting.row(), child, resp, http };
    server.call(Call::Sync, 0, 0).await?;
    Ok(Arc::new(server))
}

fn config(setting: &Setting, mode: Mode) -> String {
    let Setting { database, redis, .. } = setting;
    let cache = match (setting.input, mode) {
        (Input::List, _) => {
            format!("key = 'owner'\nmany = true\norder_by = 'id DESC'\nlimit = {}", LIST_ROWS / 2)
        }
        (Input::Query, _) => format!("query = '{QUERY}'\nkey = 'id'\ndepends = {{ t0 = 'id' }}"),
        (_, Mode::Through) => "write = 'through'\ncounters = ['n']".into(),
        (_, Mode::Behind) => "write = 'behind'\ncounters = ['n']\ndurability = 'memory'".into(),
        _ => String::new(),
    };
    let caches = String::from_iter((0..setting.caches).map(|number| format!("[cache.t{number}]\n{cache}\n")));
    format!("database = '{database}'\nredis = '{redis}'\n{caches}")
}

impl Node for Server {
    fn call(&self, call: Call, task: usize, i: u64) -> BoxFuture<'_, Result<()>> {
        if self.http.is_empty() {
            self.by_resp(call, task, i).boxed()
        } else {
            self.by_http(call, task, i).boxed()
        }
    }

    fn close(&self) -> BoxFuture<'_, Result<f64>> {
        async { self.child.stop() }.boxed()
    }
}

impl Server {
    async fn by_resp(&self, call: Call, task: usize, i: u64) -> Result<()> {
        let (cache, key) = self.setting.key(i);
        let named = |key: &String| format!("t{cache}:{key}");
        let mut command = redis::Cmd::new();
        match call {
            Call::Get => command.arg(("GET", named(&key))),
            Call::GetMany => {
                command.arg("MGET").arg(Vec::from_iter(self.setting.page(i).1.iter().map(named)))
            }
            Call::Invalidate => command.arg(("DEL", named(&key))),
            Call::Clear => command.arg(("FB.CLEAR", "t0")),
            Call::Sync => command.arg("FB.SYNC"),
            Call::Put => command.arg(("SET", named(&key), &self.row)),
            Call::Increment => command.arg(("HINCRBY", named(&key), "n", 1)),
            Call::Flush => command.arg("FB.FLUSH"),
            _ => bail!("the Redis protocol has no such call"),
        };
        let reply: Value = command.query_async(&mut self.resp[task % self.resp.len()].clone()).await?;
        // An increment written behind may be taken without its sum, and the job checks the total.
        let has_nil =
            reply == Value::Nil || reply.as_sequence().is_some_and(|rows| rows.contains(&Value::Nil));
        ensure!(!has_nil || call == Call::Increment, "a row is missing");
        Ok(())
    }

    async fn by_http(&self, call: Call, task: usize, i: u64) -> Result<()> {
        let (cache, plain) = self.setting.key(i);
        let key = escaped(&plain);
        let (request, body) = match call {
            Call::Get => (format!("GET /v1/rows/t{cache}/{key}"), ""),
            Call::GetMany => {
                let keys = Vec::from_iter(self.setting.page(i).1.iter().map(|key| escaped(key)));
                (format!("GET /v1/rows/t{cache}?key={}", keys.join("&key=")), "")
            }
            Call::Invalidate => (format!("DELETE /v1/caches/t{cache}/{key}"), ""),
            Call::Clear => ("DELETE /v1/caches/t0".into(), ""),
            Call::Sync => ("POST /v1/sync".into(), ""),
            Call::Put => (format!("PUT /v1/rows/t{cache}/{key}"), &*self.row),
            Call::Increment => (format!("POST /v1/rows/t{cache}/{key}/increment"), r#"{"n":1}"#),
            Call::Flush => ("POST /v1/flush".into(), ""),
            Call::Score => {
                (format!("POST /v1/leaderboards/board/{key}/increment"), &*format!(r#"{{"score":{i}}}"#))
            }
            Call::Rank => (format!("GET /v1/leaderboards/board/{key}"), ""),
            Call::Visit => ("POST /v1/visitors/page".into(), &*format!(r#"{{"visitors":["{key}"]}}"#)),
            Call::Count => ("GET /v1/visitors/page".into(), ""),
            _ => bail!("HTTP has no such call"),
        };
        let mut connection = self.http[task].lock().await;
        let reply = tokio::time::timeout(REPLY_LIMIT, connection.send(&request, body)).await??;
        ensure!(call != Call::GetMany || !reply.contains("null"), "a row is missing");
        Ok(())
    }
}

fn escaped(key: &str) -> String {
    key.bytes().fold(String::new(), |mut text, byte| {
        let _ = if byte.is_ascii() { text.write_char(byte.into()) } else { write!(text, "%{byte:02X}") };
        text
    })
}

impl Node for Commands {
    fn call(&self, call: Call, _: usize, _: u64) -> BoxFuture<'_, Result<()>> {
        async move {
            let Setting { keys, caches, redis, .. } = &self.setting;
            let (arguments, expected) = match call {
                Call::Warm => (vec!["warm", "t0"], format!("{} keys loaded", keys / caches)),
                Call::Audit => (vec!["audit"], format!("{} checked, 0 differed", keys / caches)),
                Call::Lock => (vec!["lock", "--redis", redis, "job", "--", "echo", "ran"], "ran".into()),
                _ => bail!("there is no such command"),
            };
            let (output, used) = Child::run(&config(&self.setting, Mode::First), &arguments).await?;
            let mut peak = self.peak.lock().await;
            *peak = peak.max(used);
            output.contains(&expected).then_some(()).context(output)
        }
        .boxed()
    }

    fn close(&self) -> BoxFuture<'_, Result<f64>> {
        async { Ok(*self.peak.lock().await) }.boxed()
    }
}
