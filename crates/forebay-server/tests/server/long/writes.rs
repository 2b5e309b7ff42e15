//! The full run of increments under `kill -9`.

#[tokio::test]
#[ignore = "long: 100,000 increments and 12 kills"]
async fn a_hundred_thousand_increments_under_fire() {
    crate::crashes::increments_under_fire(100_000, 3).await;
}
