use forebay::LockError;
use forebay_testkit::Proxy;

use super::*;

/// A server, a node that reaches it through a proxy and has loaded the script, and a node that reaches it directly.
async fn rig() -> (Redis, Proxy, Forebay, Forebay) {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (far, near) = (node(&redis.url_at(proxy.port())).await, node(&redis.url()).await);
    job(&far).acquire().await.unwrap().release().await.unwrap();
    (redis, proxy, far, near)
}

#[tokio::test]
async fn a_holder_that_is_cut_off_knows_before_another_acquires_and_later_holds_renew() {
    let (redis, proxy, far, near) = rig().await;
    let stale = job(&far).lease(BRIEF).acquire().await.unwrap();
    proxy.blackhole();
    let lock = job(&near);
    let next = tokio::select! {
        biased;
        () = stale.lost() => lock.acquire().await.unwrap(),
        _ = lock.acquire() => panic!("the lock was given away before its holder was told"),
    };
    assert!(next.token() > stale.token());

    // Neither its late renewal nor its release touches the new holder.
    proxy.heal();
    assert!(matches!(stale.release().await, Err(LockError::Lost { .. })));
    assert_eq!(claims(&redis), 1);
    next.release().await.unwrap();

    let again = job(&far).lease(BRIEF * 2).acquire().await.unwrap();
    assert!(matches!(job(&near).wait(BRIEF * 3).acquire().await, Err(LockError::Busy { .. })));
    again.release().await.unwrap();
}

#[tokio::test]
async fn a_renewal_that_arrives_after_the_unlock_revives_nothing() {
    let (redis, proxy, far, near) = rig().await;
    let renewal = proxy.hold_request("renew");
    let guard = job(&far).lease(BRIEF).acquire().await.unwrap();
    renewal.reached().await;
    // The unlock is in Redis first, as when it goes over a newer connection.
    redis.run(&["HDEL", &stored(&redis).unwrap().0, "lock:job"]);
    renewal.open();
    is_lost(&guard).await;
    assert_eq!(claims(&redis), 0);
    assert!(job(&near).try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn an_unlock_during_a_renewal_frees_the_lock() {
    let (redis, proxy, far, _) = rig().await;
    let renewal = proxy.hold_reply_to("renew");
    let guard = job(&far).lease(BRIEF * 3).acquire().await.unwrap();
    renewal.reached().await;
    let (released, ()) = tokio::join!(guard.release(), async { renewal.open() });
    released.unwrap();
    assert_eq!(claims(&redis), 0);
}

#[tokio::test]
async fn one_unlock_frees_an_acquire_that_was_retried() {
    let (redis, proxy, far, _) = rig().await;
    for lock in [job(&far), job(&far).owner("import")] {
        let lost = proxy.lose_reply_to("lock:job");
        let guard = lock.acquire().await.unwrap();
        assert_eq!((lost.arrivals(), claims(&redis)), (1, 1));
        guard.release().await.unwrap();
        assert_eq!(claims(&redis), 0);
    }
}

#[tokio::test]
async fn an_acquire_that_is_cancelled_or_fails_leaks_nothing() {
    let (redis, proxy, far, near) = rig().await;
    let reply = proxy.hold_reply_to("lock:job");
    let granted = queued(&redis, job(&far)).await;
    granted.abort();
    assert!(granted.await.is_err());
    reply.open();
    claims_reach(&redis, 0).await;

    proxy.lose_reply_to("lock:job");
    assert!(job(&far).try_acquire().await.is_err());
    claims_reach(&redis, 0).await;

    let guard = job(&near).acquire().await.unwrap();
    queued(&redis, job(&far)).await.abort();
    claims_reach(&redis, 1).await;
    guard.release().await.unwrap();
    assert_eq!(claims(&redis), 0);
}

#[tokio::test]
async fn an_outage_is_not_a_busy_lock_and_a_release_outlasts_it() {
    let (redis, proxy, far, _) = rig().await;
    let guard = job(&far).acquire().await.unwrap();
    proxy.cut();
    assert!(matches!(guard.release().await, Err(LockError::Failed(_))));
    let lock = job(&far).wait(Duration::from_millis(200));
    let crowd = futures_util::future::join_all((0..100).map(|_| lock.acquire())).await;
    assert!(crowd.iter().all(|outcome| matches!(outcome, Err(LockError::Failed(_)))));
    proxy.heal();
    claims_reach(&redis, 0).await;
}

#[tokio::test]
async fn a_waiter_that_died_or_froze_does_not_block_the_queue_for_its_lease() {
    for fault in [Proxy::cut, Proxy::blackhole] {
        let (redis, proxy, far, near) = rig().await;
        let guard = job(&near).acquire().await.unwrap();
        let gone = queued(&redis, job(&far)).await;
        let alive = queued(&redis, job(&near)).await;
        fault(&proxy);
        guard.release().await.unwrap();
        let guard = alive.await.unwrap();

        // A grant that reaches it late is not believed.
        proxy.heal();
        claims_reach(&redis, 2).await;
        assert!(!gone.is_finished());
        let token = guard.token();
        guard.release().await.unwrap();
        assert!(gone.await.unwrap().token() > token);
    }
}

#[tokio::test]
async fn tokens_rise_across_flushall_a_restart_and_a_clock_that_steps_back() {
    let redis = Redis::start();
    let mut last = 0;
    let faults: [fn(&Redis); 2] = [|redis| redis.run(&["FLUSHALL"]), Redis::restart];
    for fault in faults {
        let guard = job(&node(&redis.url()).await).lease(BRIEF).acquire().await.unwrap();
        assert!(guard.token() > last);
        last = guard.token();
        fault(&redis);
        is_lost(&guard).await;
    }

    // A counter that is an hour ahead is what a clock leaves behind when it steps back an hour.
    let guard = job(&node(&redis.url()).await).acquire().await.unwrap();
    assert!(guard.token() > last);
    let ahead = guard.token() + 3_600_000_000;
    redis.run(&["HSET", &stored(&redis).unwrap().0, "token", &ahead.to_string()]);
    guard.release().await.unwrap();
    let node = node(&redis.url()).await;
    for expected in [ahead + 1, ahead + 2] {
        let guard = job(&node).acquire().await.unwrap();
        assert_eq!(guard.token(), expected);
        guard.release().await.unwrap();
        redis.run(&["FLUSHALL"]);
        redis.run(&["SCRIPT", "FLUSH"]);
    }
}
