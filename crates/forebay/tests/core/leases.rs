//! One load for the fleet, whatever happens to the caller or the node that is loading.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use forebay::{BoxError, Cache, ErrorKind, Forebay, LoadError, Loaded, Source, Tier};
use forebay_testkit::{Gate, Proxy, Redis, eventually};
use futures_util::poll;

use crate::shop::{Shop, join_flight, settings};

const KEY: &str = "shop:fb1:c:price:1";

async fn until_someone_waits(redis: &Redis) {
    eventually("a waiter on the lease", || async {
        redis.query::<Vec<u8>>(&["GETRANGE", KEY, "42", "42"]) == [1]
    })
    .await;
}

#[tokio::test]
async fn a_slow_loader_keeps_its_lease_and_its_fill_is_announced_to_the_waiter() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    let load = shop.hold_next_load();
    let slow = one.begin(1).await;
    load.reached().await;
    let lease_end =
        || f64::from_be_bytes(redis.query::<Vec<u8>>(&["GETRANGE", KEY, "34", "41"]).try_into().unwrap());
    let first_end = lease_end();
    let waiting = other.begin(1).await;
    until_someone_waits(&redis).await;
    eventually("renewals past the first lease", || async { lease_end() > first_end + 2500.0 }).await;
    load.open();
    assert_eq!((slow.await.unwrap(), waiting.await.unwrap()), (Some(10), Some(10)));
    assert_eq!(shop.loads().len(), 1);
    let log: redis::Value = redis.query(&["XRANGE", "shop:fb1:{shop}:log", "-", "+"]);
    assert!(format!("{log:?}").contains("released"));
}

#[tokio::test]
async fn another_node_takes_over_from_a_holder_that_died() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let proxy = Proxy::start(redis.port());
    let (dying, other) = (shop.node(&redis.url_at(proxy.port())).await, shop.node(&redis.url()).await);
    let load = shop.hold_next_load();
    let _never = dying.begin(1).await;
    load.reached().await;
    proxy.cut();
    assert_eq!(other.read(1).await, (Some(10), Tier::Database));
    assert_eq!(shop.node(&redis.url()).await.read(1).await, (Some(10), Tier::Redis));
}

#[tokio::test]
async fn a_renewal_does_not_bring_back_a_deleted_lease() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let node = shop.node(&redis.url()).await;
    let load = shop.hold_next_load();
    let read = node.begin(1).await;
    load.reached().await;
    node.prices.invalidate(&1).await.unwrap();
    let renewals = redis.calls("getrange");
    eventually("a renewal", || async { redis.calls("getrange") > renewals }).await;
    load.open();
    read.await.unwrap();
    assert!(!redis.query::<bool>(&["EXISTS", KEY]));
}

async fn aside(redis: &Redis) -> (Forebay, Cache<u64, u64>) {
    let forebay = settings(&redis.url()).connect().await.unwrap();
    let prices = forebay.cache("price").build().unwrap();
    forebay.sync().await.unwrap();
    (forebay, prices)
}

#[tokio::test]
async fn a_waiter_loads_in_place_of_a_caller_that_is_dropped_or_panics() {
    let redis = Redis::start();
    let (forebay, prices) = aside(&redis).await;
    for key in [1, 2] {
        let gate = Gate::new();
        let (cache, held) = (prices.clone(), gate.clone());
        let load = move || async move {
            held.arrive().await;
            assert_eq!(key, 1, "the loader panics");
            Ok::<_, Infallible>(Some(0))
        };
        let first = tokio::spawn(async move { cache.get_with(&key, load).await.is_ok() });
        gate.reached().await;
        let mut second = Box::pin(prices.get_with(&key, || async { Ok::<_, Infallible>(Some(7)) }));
        join_flight(&redis, &forebay, &mut second).await;
        if key == 1 {
            first.abort()
        } else {
            gate.open()
        }
        assert!(first.await.is_err());
        assert_eq!(second.await.unwrap().as_deref(), Some(&7));
    }
}

#[tokio::test]
async fn a_load_from_a_source_outlives_its_first_caller() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let node = shop.node(&redis.url()).await;
    let load = shop.hold_next_load();
    let first = node.begin(1).await;
    load.reached().await;
    let mut second = Box::pin(node.get(1));
    join_flight(&redis, &node.forebay, &mut second).await;
    first.abort();
    load.open();
    assert_eq!((second.await, shop.loads().len()), (Some(10), 1));
}

#[tokio::test]
async fn an_error_reaches_its_caller_in_its_own_type_and_is_not_cached() {
    let redis = Redis::start();
    let ((forebay, prices), gate) = (aside(&redis).await, Gate::new());
    let failing = prices.get_with(&1, || async {
        gate.arrive().await;
        Err(std::io::Error::other("disk on fire"))
    });
    let waiting = async {
        gate.reached().await;
        let mut read = Box::pin(prices.get_with(&1, || async { Ok::<_, Infallible>(Some(0)) }));
        join_flight(&redis, &forebay, &mut read).await;
        gate.open();
        read.await
    };
    let (failing, waiting) = tokio::join!(failing, waiting);
    assert!(matches!(failing, Err(LoadError::Loader(error)) if error.kind() == std::io::ErrorKind::Other));
    assert!(matches!(waiting, Err(LoadError::Cache(error)) if error.to_string() == "disk on fire"));
    assert!(!redis.query::<bool>(&["EXISTS", KEY]));
    assert_eq!(
        prices.get_with(&1, || async { Ok::<_, Infallible>(Some(7)) }).await.unwrap().as_deref(),
        Some(&7)
    );
}

#[tokio::test]
async fn one_bad_key_or_a_panic_in_a_source_harms_no_other_read() {
    struct Touchy;
    impl Source<u8> for Touchy {
        type Value = u8;

        async fn load(&self, keys: &[u8]) -> Result<Vec<Loaded<u8>>, BoxError> {
            assert!(!keys.contains(&0), "the source panics");
            let bad = || Loaded::Failed(forebay::Error::invalid("odd"));
            Ok(keys.iter().map(|&key| if key % 2 == 0 { Loaded::Found(key) } else { bad() }).collect())
        }
    }
    let forebay = Forebay::builder("shop").max_concurrency(1).connect().await.unwrap();
    let cache = forebay.cache("touchy").source(Touchy).build().unwrap();
    assert_eq!(cache.get(&0).await.unwrap_err().kind(), ErrorKind::Origin);
    let (odd, even) = tokio::join!(cache.get(&1), cache.get(&2));
    assert_eq!((odd.unwrap_err().kind(), even.unwrap().as_deref()), (ErrorKind::Invalid, Some(&2)));
}

#[tokio::test]
async fn a_cancelled_invalidation_runs_to_its_end() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let node = shop.node(&redis.url()).await;
    node.get(1).await;
    shop.write(1, 11);
    assert!(poll!(Box::pin(node.prices.invalidate(&1))).is_pending());
    eventually("the invalidation", || async { node.get(1).await == Some(11) }).await;
}

/// G1 and G2 under random orders: versions only rise, and a read never misses its own node's acknowledged write.
#[tokio::test(flavor = "multi_thread")]
async fn racing_readers_and_writers_see_their_own_writes_and_leave_nothing_stale() {
    let (redis, shop) = (Redis::start(), Shop::default());
    let nodes = Arc::new([shop.node(&redis.url()).await, shop.node(&redis.url()).await]);
    let floors: Arc<[[AtomicU64; 3]; 2]> = Arc::default();
    let mut tasks = tokio::task::JoinSet::new();
    for seed in 0..19 {
        let (shop, nodes, floors) = (shop.clone(), Arc::clone(&nodes), Arc::clone(&floors));
        tasks.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for version in 1..=300 {
                let node = random.usize(0..2);
                if seed < 3 {
                    shop.write(seed, version);
                    let prices = &nodes[node].prices;
                    if random.u8(..) < 8 { prices.clear().await } else { prices.invalidate(&seed).await }
                        .unwrap();
                    floors[node][seed as usize].store(version, SeqCst);
                } else {
                    let key = random.usize(0..3);
                    let floor = floors[node][key].load(SeqCst);
                    assert!(nodes[node].get(key as u64).await.unwrap_or(0) >= floor, "seed {seed}");
                    tokio::time::sleep(Duration::from_micros(random.u64(0..500))).await;
                }
            }
        });
    }
    tasks.join_all().await;
    for node in &*nodes {
        node.forebay.sync().await.unwrap();
        assert_eq!([node.get(0).await, node.get(1).await, node.get(2).await], [Some(300); 3]);
    }
}

#[tokio::test]
async fn a_caller_that_is_never_polled_again_blocks_nobody_for_good() {
    let forebay = Forebay::builder("shop").timeout(Duration::from_millis(100)).connect().await.unwrap();
    let prices: Cache<u64, u64> = forebay.cache("price").build().unwrap();
    let mut forgotten = Box::pin(prices.get_with(&1, std::future::pending::<Result<_, Infallible>>));
    assert!(poll!(&mut forgotten).is_pending());
    assert_eq!(
        prices.get_with(&1, || async { Ok::<_, Infallible>(Some(7)) }).await.unwrap().as_deref(),
        Some(&7)
    );
}

#[tokio::test]
async fn a_value_that_panics_when_it_is_serialized_is_an_error() {
    #[derive(Debug, serde::Deserialize)]
    struct Bomb;
    impl serde::Serialize for Bomb {
        fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            panic!("it goes off")
        }
    }
    let bombs = Forebay::builder("shop").connect().await.unwrap().cache::<u8, Bomb>("bomb").build().unwrap();
    let error = bombs.get_with(&1, || async { Ok::<_, Infallible>(Some(Bomb)) }).await.unwrap_err();
    assert_eq!(error.to_string(), "the value cannot be serialized: it panicked");
}
