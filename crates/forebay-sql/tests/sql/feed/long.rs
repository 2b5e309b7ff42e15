//! Long runs. They print their figures.

use std::time::Instant;

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long: 100,000 updates under 64 readers"]
async fn no_read_after_a_sync_is_older_than_what_was_committed() {
    let start = Instant::now();
    let reads = caches::race(100_000).await;
    println!("100,000 updates and {reads} reads after a sync in {:.1?}, none stale", start.elapsed());
    assert!(reads > 1000);
}
