//! `#[cached]`, `#[cache_put]` and `#[cache_evict]`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use forebay::{Cache, Error, Forebay, cache_evict, cache_put, cached};
use forebay_testkit::{Gate, Redis, eventually};
use futures_util::poll;
use parking_lot::Mutex;

use crate::shop::settings;

/// Every name has the one price that is in `row`.
struct Service {
    forebay: Forebay,
    prices: Cache<String, u64>,
    row: Arc<Mutex<Option<u64>>>,
    loads: AtomicU32,
}

impl Service {
    async fn new(settings: forebay::Builder, row: &Arc<Mutex<Option<u64>>>) -> Self {
        let forebay = settings.connect().await.unwrap();
        Self {
            prices: forebay.cache("price").build().unwrap(),
            forebay,
            row: Arc::clone(row),
            loads: 0.into(),
        }
    }

    #[cached(cache = self.prices, key = name, condition = name != "uncached", unless = *result == Some(0))]
    async fn price(&self, name: &str) -> Result<Option<u64>, Error> {
        self.loads.fetch_add(1, SeqCst);
        if name.is_empty() {
            return Err(Error::invalid("no name"));
        }
        Ok(*self.row.lock())
    }

    #[cached(cache = self.prices, key = name)]
    async fn shared_price(&self, name: String) -> Result<Arc<u64>, Error> {
        Ok(Arc::new(name.into_bytes().len() as u64))
    }

    #[cache_put(cache = self.prices, key = "kettle")]
    async fn reprice(&self, price: u64, after: Option<&Gate>) -> Result<u64, Error> {
        *self.row.lock() = Some(price);
        if let Some(gate) = after {
            gate.arrive().await;
        }
        Ok(price)
    }

    #[cache_evict(cache = self.prices, keys = names)]
    async fn set_and_fail(&self, names: &[&str], price: u64) -> Result<(), Error> {
        *self.row.lock() = Some(price);
        Err(Error::origin("the reply was lost"))
    }

    #[cache_evict(cache = self.prices, key = "kettle")]
    async fn set_and_hang(&self, price: u64) -> Result<(), Error> {
        *self.row.lock() = Some(price);
        std::future::pending().await
    }

    #[cache_evict(cache = self.prices, all)]
    async fn delete(&self) -> Result<(), Error> {
        *self.row.lock() = None;
        Ok(())
    }

    /// The price, and whether the function ran for it.
    async fn look(&self, name: &str) -> (Option<u64>, bool) {
        let before = self.loads.load(SeqCst);
        (self.price(name).await.unwrap(), self.loads.load(SeqCst) > before)
    }
}

#[tokio::test]
async fn cached_runs_the_function_once_but_for_errors_condition_and_unless() {
    let (redis, row) = (Redis::start(), Arc::new(Mutex::new(Some(0))));
    let service = Service::new(settings(&redis.url()), &row).await;
    assert_eq!([service.look("kettle").await, service.look("kettle").await], [(Some(0), true); 2]);
    *row.lock() = Some(5);
    assert_eq!(
        [service.look("kettle").await, service.look("kettle").await],
        [(Some(5), true), (Some(5), false)]
    );
    assert_eq!([service.look("uncached").await, service.look("uncached").await], [(Some(5), true); 2]);
    assert_eq!(service.price("").await.unwrap_err().to_string(), "no name");
    assert_eq!(
        *tokio::spawn(async move { service.shared_price("kettle".into()).await }).await.unwrap().unwrap(),
        5
    );
}

#[tokio::test]
async fn cache_put_stores_its_value_unless_another_write_overlapped() {
    let (redis, row) = (Redis::start(), Arc::new(Mutex::new(Some(1))));
    for settings in [settings(&redis.url()), Forebay::builder("shop")] {
        let service = Service::new(settings, &row).await;
        service.look("kettle").await;
        service.reprice(2, None).await.unwrap();
        assert_eq!(service.look("kettle").await, (Some(2), false));

        let gate = Gate::new();
        let overtaking = async {
            gate.reached().await;
            service.reprice(4, None).await.unwrap();
            gate.open();
        };
        assert_eq!(tokio::join!(service.reprice(3, Some(&gate)), overtaking).0.unwrap(), 3);
        assert_eq!(service.look("kettle").await, (Some(4), true));
    }
}

#[tokio::test]
async fn cache_put_reaches_other_nodes_and_keeps_no_reader_waiting() {
    let (redis, row) = (Redis::start(), Arc::new(Mutex::new(Some(1))));
    let (one, other) =
        (Service::new(settings(&redis.url()), &row).await, Service::new(settings(&redis.url()), &row).await);
    let gate = Gate::new();
    let reading = async {
        gate.reached().await;
        assert_eq!(other.look("kettle").await, (Some(2), true));
        gate.open();
    };
    tokio::join!(one.reprice(2, Some(&gate)), reading).0.unwrap();
    other.look("kettle").await;
    one.reprice(3, None).await.unwrap();
    other.forebay.sync().await.unwrap();
    assert_eq!(other.look("kettle").await, (Some(3), false));
}

#[tokio::test]
async fn cache_evict_invalidates_however_the_function_ends() {
    let (redis, row) = (Redis::start(), Arc::new(Mutex::new(Some(1))));
    let service = Service::new(settings(&redis.url()), &row).await;
    let prices =
        async || [service.look("kettle").await.0, service.look("pot").await.0, service.look("pan").await.0];
    prices().await;
    service.set_and_fail(&["kettle", "pot"], 2).await.unwrap_err();
    assert_eq!(prices().await, [Some(2), Some(2), Some(1)]);
    assert!(poll!(Box::pin(service.set_and_hang(3))).is_pending());
    eventually("the cancelled write's eviction", || async { prices().await == [Some(3), Some(2), Some(1)] })
        .await;
    service.delete().await.unwrap();
    assert_eq!(prices().await, [None; 3]);
}
