//! A hit in memory allocates nothing. This is a binary of its own, because it replaces the allocator.

use std::convert::Infallible;

use forebay::{Cache, Forebay};
use futures_util::FutureExt;

#[tokio::test]
async fn a_hit_in_memory_allocates_nothing() {
    let forebay = Forebay::builder("shop").connect().await.unwrap();
    let cache: Cache<(String, u64), String> = forebay.cache("name").build().unwrap();
    let key = ("a key too long to be kept inline".repeat(10), 7);
    let read = || cache.get_with(&key, || async { Ok::<_, Infallible>(Some("kettle".to_owned())) });
    // The first read loads, and the first hit on a thread sets up its counters.
    read().await.unwrap();
    read().await.unwrap();
    let counted = allocation_counter::measure(|| {
        for _ in 0..1000 {
            assert!(read().now_or_never().unwrap().unwrap().is_some());
        }
    });
    assert_eq!(counted.count_total, 0);
}
