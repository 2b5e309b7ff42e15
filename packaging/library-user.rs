//! The program that check-packages compiles against the packaged libraries.

use forebay::{Cache, Error, Forebay};
use forebay_sql::{Database, Json};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let database = Database::connect("mysql://app@127.0.0.1/shop").await?;
    let forebay = Forebay::builder("shop").connect().await?;
    let products: Cache<u64, Json> =
        forebay.cache("product").source(database.table("product").await?).build()?;
    println!("{:?}", products.get(&42).await?);
    Ok(())
}
