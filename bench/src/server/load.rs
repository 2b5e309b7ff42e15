//! A client that costs little: requests are encoded beforehand, and replies are compared byte for byte.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::harness::{Sample, cpu_seconds};
use crate::products::Product;

/// As many as redis-benchmark opens.
const CONNECTIONS: usize = 50;
const LIMIT: Duration = Duration::from_secs(120);

pub struct Load {
    exchanges: Arc<[Exchange]>,
    keys: usize,
}

#[derive(Default)]
struct Exchange {
    request: Vec<u8>,
    /// How the reply ends: all of it but HTTP's head.
    reply: Vec<u8>,
}

impl Load {
    pub fn get(ids: &[u64], depth: usize) -> Result<Self> {
        Self::new(ids, depth, |ids, exchange| {
            for &id in ids {
                exchange.request.extend(redis::cmd("GET").arg(format!("product:{id}")).get_packed_command());
                exchange.expect_bulk(id)?;
            }
            Ok(())
        })
    }

    pub fn mget(ids: &[u64], width: usize) -> Result<Self> {
        Self::new(ids, width, |ids, exchange| {
            let keys = Vec::from_iter(ids.iter().map(|id| format!("product:{id}")));
            exchange.request = redis::cmd("MGET").arg(keys).get_packed_command();
            write!(exchange.reply, "*{}\r\n", ids.len())?;
            ids.iter().try_for_each(|&id| exchange.expect_bulk(id))
        })
    }

    /// `answer` gives the product that the server is to send for an id.
    pub fn http(ids: &[u64], answer: fn(u64) -> u64) -> Result<Self> {
        Self::new(ids, 1, |ids, exchange| {
            write!(exchange.request, "GET /v1/rows/product/{} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", ids[0])?;
            Ok(write!(exchange.reply, "\r\n\r\n{}", serde_json::to_string(&Product::new(answer(ids[0])))?)?)
        })
    }

    fn new(ids: &[u64], each: usize, encode: impl Fn(&[u64], &mut Exchange) -> Result<()>) -> Result<Self> {
        let exchange = |ids| {
            let mut exchange = Exchange::default();
            encode(ids, &mut exchange).map(|()| exchange)
        };
        Ok(Self { exchanges: ids.chunks(each).map(exchange).collect::<Result<_>>()?, keys: ids.len() })
    }

    /// The rate is of keys for each second of CPU time that these processes take.
    pub async fn measure(&self, port: u16, times: usize, processes: &[u32]) -> Result<Sample> {
        let cpu = || processes.iter().map(|&id| cpu_seconds(id)).sum::<Result<f64>>();
        let (before, began, keys) = (cpu()?, Instant::now(), (self.keys * times) as f64);
        self.run(port, times).await?;
        let by_the_clock = keys / began.elapsed().as_secs_f64();
        Ok(Sample { rate: keys / (cpu()? - before), notes: vec![(by_the_clock, "a second by the clock")] })
    }

    pub async fn run(&self, port: u16, times: usize) -> Result<()> {
        let mut running = JoinSet::new();
        for connection in 0..CONNECTIONS {
            let exchanges = Arc::clone(&self.exchanges);
            running.spawn(async move {
                let share = exchanges.iter().skip(connection).step_by(CONNECTIONS);
                converse(port, std::iter::repeat_n(share, times).flatten().collect()).await
            });
        }
        running.join_all().await.into_iter().collect()
    }
}

impl Exchange {
    fn expect_bulk(&mut self, id: u64) -> Result<()> {
        let json = serde_json::to_string(&Product::new(id))?;
        Ok(write!(self.reply, "${}\r\n{json}\r\n", json.len())?)
    }
}

async fn converse(port: u16, exchanges: Vec<&Exchange>) -> Result<()> {
    let (mut stream, mut received) =
        (TcpStream::connect(("127.0.0.1", port)).await?, Vec::with_capacity(1 << 16));
    stream.set_nodelay(true)?;
    let conversation = async {
        for Exchange { request, reply } in exchanges {
            stream.write_all(request).await?;
            received.clear();
            while !received.ends_with(reply) {
                ensure!(!received.starts_with(b"-"), "the server answered with an error");
                ensure!(stream.read_buf(&mut received).await? > 0, "the server closed the connection");
            }
        }
        Ok(())
    };
    let outcome = tokio::time::timeout(LIMIT, conversation).await.context("the expected reply did not come");
    outcome
        .and_then(|outcome| outcome)
        .with_context(|| format!("after {:.500}", received.escape_ascii().to_string()))
}
