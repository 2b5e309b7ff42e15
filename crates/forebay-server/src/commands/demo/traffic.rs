//! Light traffic, so that the dashboard has something to show.

use std::sync::Arc;
use std::time::Duration;

use super::shop::PRODUCTS;
use crate::monitor::Monitor;

pub(super) const NOTICE: &str =
    "This is the demo. It makes light traffic of its own, on products 501 and up.";

/// The products below are left for the user to read first.
const FIRST: u32 = 501;
const CACHES: [&str; 6] = ["product", "product", "product", "product_page", "product_page", "reviews"];
const TICK: Duration = Duration::from_millis(100);

/// Never ends. A few products get most of the reads, and their number swells and ebbs.
pub(super) async fn make(monitor: Arc<Monitor>) {
    monitor.notice.get_or_init(|| NOTICE);
    let mut random = fastrand::Rng::with_seed(1);
    for tick in 0u32.. {
        let reads = 12.0 + 5.0 * (f64::from(tick) / 40.0).sin();
        for _ in 0..reads as u32 {
            let id = FIRST + (random.f64().powi(16) * f64::from(PRODUCTS - FIRST)) as u32;
            let cache = monitor.service.cache(CACHES[random.usize(..CACHES.len())].as_bytes());
            // A failure is counted, and the dashboard shows it.
            let _ = cache.expect("a cache of the demo").read(&id.to_string()).await;
        }
        tokio::time::sleep(TICK).await;
    }
}
