use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use forebay::{ErrorKind, LockError};
use forebay_testkit::Cluster;
use futures_util::future::{join_all, try_join_all};

use super::*;

#[tokio::test]
async fn one_holder_at_a_time_and_a_dropped_guard_releases() {
    let redis = Redis::start();
    let (a, b) = (node(&redis.url()).await, node(&redis.url()).await);
    let first = job(&a).acquire().await.unwrap();
    assert!(job(&a).try_acquire().await.unwrap().is_none() && job(&b).try_acquire().await.unwrap().is_none());
    assert!(matches!(job(&b).wait(Duration::from_millis(50)).acquire().await, Err(LockError::Busy { .. })));
    assert_eq!(claims(&redis), 1);
    assert!(b.lock("another").try_acquire().await.unwrap().is_some());

    let token = first.token();
    drop(first);
    let second = job(&b).wait(Duration::MAX).acquire().await.unwrap();
    assert!(second.token() > token);
    second.release().await.unwrap();
    assert_eq!(claims(&redis), 0);
}

#[tokio::test]
async fn it_is_reentrant_through_the_guard_or_an_owner() {
    let redis = Redis::start();
    let (a, b) = (node(&redis.url()).await, node(&redis.url()).await);
    let outer = job(&a).owner("import").acquire().await.unwrap();
    let waiter = queued(&redis, job(&b).owner("export")).await;
    let (inner, elsewhere) = (outer.reenter(), job(&b).owner("import").try_acquire().await.unwrap().unwrap());
    let token = outer.token();
    assert_eq!([inner.token(), elsewhere.token()], [token; 2]);

    for guard in [outer, inner] {
        guard.release().await.unwrap();
        assert!(!waiter.is_finished() && elsewhere.is_held());
    }
    elsewhere.release().await.unwrap();
    assert!(waiter.await.unwrap().token() > token);
}

#[tokio::test]
async fn waiters_are_served_in_order_and_cannot_be_passed() {
    let redis = Redis::start();
    let nodes = [node(&redis.url()).await, node(&redis.url()).await];
    let mut holder = job(&nodes[0]).acquire().await.unwrap();
    let mut waiters = Vec::new();
    for index in [1, 1, 0, 0, 1, 0] {
        waiters.push(queued(&redis, job(&nodes[index])).await);
    }
    for waiter in waiters {
        holder.release().await.unwrap();
        assert!(job(&nodes[0]).try_acquire().await.unwrap().is_none());
        holder = waiter.await.unwrap();
    }
}

/// Has each node's tasks take turns, and checks exclusion and the order of the tokens. Returns the number of holds.
async fn contend(url: &str, tasks: usize, turns: usize) -> u64 {
    let nodes = [node(url).await, node(url).await, node(url).await];
    let (inside, last) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
    let tasks = (0..tasks).map(|task| {
        let (lock, inside, last) = (job(&nodes[task % 3]), inside.clone(), last.clone());
        tokio::spawn(async move {
            for _ in 0..turns {
                let guard = lock.acquire().await.unwrap();
                assert!(!inside.swap(true, SeqCst) && last.swap(guard.token(), SeqCst) < guard.token());
                tokio::task::yield_now().await;
                inside.store(false, SeqCst);
                guard.release().await.unwrap();
            }
        })
    });
    (try_join_all(tasks).await.unwrap().len() * turns) as u64
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hand_over_costs_two_scripts_and_no_polling() {
    let redis = Redis::start();
    let holds = contend(&redis.url(), 12, 100).await;
    let scripts = redis.calls("evalsha");
    println!("{holds} holds took {scripts} scripts: {:?}", redis.info("cmdstat_evalsha"));
    assert!(scripts < holds * 3 && redis.calls("publish") > holds / 10);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crowd_takes_turns_on_a_cluster() {
    let cluster = Cluster::start();
    assert_eq!(contend(&cluster.url(), 300, 2).await, 600);
    assert!(cluster.nodes().iter().all(|node| claims(node) == 0));
}

#[tokio::test]
async fn an_uncontended_lock_and_unlock_is_two_round_trips() {
    let redis = Redis::start();
    let node = node(&redis.url()).await;
    let cycle = || async { job(&node).acquire().await.unwrap().release().await.unwrap() };
    cycle().await;
    let mut monitor = redis.connect();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    for _ in 0..50 {
        cycle().await;
    }
    redis.run(&["ECHO", "the end"]);

    let lines = std::iter::repeat_with(|| {
        redis::from_redis_value::<String>(monitor.recv_response().unwrap()).unwrap()
    });
    let lines = Vec::from_iter(lines.take_while(|line| !line.contains("the end")));
    let client =
        lines.iter().find(|line| line.contains("lock:job")).unwrap().split(['[', ']']).nth(1).unwrap();
    let sent = lines
        .iter()
        .filter(|line| line.contains(client) || line.contains("EVALSHA") && line.contains("lock:job"));
    assert_eq!(sent.count(), 100);
}

#[tokio::test]
async fn the_watchdog_outlasts_the_lease_of_a_lock_that_was_handed_over() {
    let redis = Redis::start();
    let (a, b) = (node(&redis.url()).await, node(&redis.url()).await);
    let first = job(&a).acquire().await.unwrap();
    let waiter = queued(&redis, job(&b).lease(BRIEF * 2)).await;
    first.release().await.unwrap();
    let guard = waiter.await.unwrap();
    assert!(matches!(job(&a).wait(BRIEF * 3).acquire().await, Err(LockError::Busy { .. })));
    guard.release().await.unwrap();
}

#[tokio::test]
async fn what_is_stored_levels_off_even_when_holders_vanish() {
    let redis = Redis::start();
    let proxy = forebay_testkit::Proxy::start(redis.port());
    let (doomed, survivor) = (node(&redis.url_at(proxy.port())).await, node(&redis.url()).await);
    let locks = Vec::from_iter((0..100).map(|n| doomed.lock(&format!("abandoned:{n}")).lease(BRIEF)));
    let guards = try_join_all(locks.iter().map(Lock::acquire)).await.unwrap();
    proxy.cut();
    join_all(guards.iter().map(is_lost)).await;

    let keys = || redis.query::<Vec<String>>(&["KEYS", "shop:fb1:locks:*"]);
    let next = AtomicU64::new(0);
    eventually("only the counters to be left", || async {
        let cycle = |_| async {
            let lock = survivor.lock(&format!("order:{}", next.fetch_add(1, SeqCst)));
            lock.acquire().await.unwrap().release().await.unwrap();
        };
        join_all((0..2000).map(cycle)).await;
        keys().iter().all(|key| redis.query::<Vec<String>>(&["HKEYS", key]) == ["token"])
    })
    .await;
    assert!(keys().len() <= 256);
}

#[tokio::test]
async fn a_user_without_channels_and_a_full_redis_still_get_locks() {
    locks_work_under("resetchannels").await;
    locks_work_under("-@pubsub").await;
}

async fn locks_work_under(rule: &str) {
    let redis = Redis::start();
    redis.run(&["ACL", "SETUSER", "app", "on", ">secret", "~shop:*", "allchannels", "+@all", rule]);
    let url = format!("redis://app:secret@127.0.0.1:{}", redis.port());
    let (a, b) = (node(&url).await, node(&url).await);
    job(&a).acquire().await.unwrap().release().await.unwrap();
    redis.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl", "maxmemory", "1"]);
    let guard = job(&a).acquire().await.unwrap();
    let waiter = queued(&redis, job(&b)).await;
    guard.release().await.unwrap();
    assert!(job(&a).try_acquire().await.unwrap().is_none());
    waiter.await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn bad_settings_and_a_missing_redis_are_named() {
    let alone = Forebay::builder("shop").connect().await.unwrap();
    let error = alone.lock("job").try_acquire().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("need Redis"), "{error}");

    let redis = Redis::start();
    let node = node(&redis.url()).await;
    for lock in
        [node.lock(""), node.lock(&"x".repeat(4000)), job(&node).lease(Duration::ZERO), job(&node).owner("")]
    {
        assert_eq!(lock.try_acquire().await.unwrap_err().kind(), ErrorKind::Invalid, "{lock:?}");
    }
    for name in ["token", "}{ '\"\0\r\n锁"] {
        node.lock(name).lease(Duration::MAX).acquire().await.unwrap().release().await.unwrap();
    }
}
