//! A generated shop, the same on every run.

use std::path::Path;

use rusqlite::Connection;

pub(super) const PRODUCTS: u32 = 1000;

const BRANDS: [&str; 6] = ["Millrace", "Sluice & Co", "Headwater", "Penstock", "Weirside", "Tailrace"];
const MATERIALS: [&str; 8] =
    ["Copper", "Oak", "Enamel", "Bamboo", "Steel", "Glass", "Stoneware", "Cast-iron"];
const THINGS: [&str; 8] = ["kettle", "lamp", "teapot", "tray", "bowl", "clock", "grinder", "vase"];
/// By the number of stars.
const COMMENTS: [&str; 5] =
    ["Broke in a week", "Smaller than it looks", "Does the job", "Well made", "Would buy again"];

pub(super) fn create(path: &Path) -> rusqlite::Result<()> {
    let mut connection = Connection::open(path)?;
    connection.execute_batch(include_str!("shop.sql"))?;
    let shop = connection.transaction()?;
    for name in BRANDS {
        shop.execute("INSERT INTO brand (name) VALUES (?)", [name])?;
    }
    let mut random = fastrand::Rng::with_seed(1);
    for id in 1..=PRODUCTS {
        let name = format!(
            "{} {}",
            MATERIALS[random.usize(..MATERIALS.len())],
            THINGS[random.usize(..THINGS.len())]
        );
        let price = f64::from(random.u32(10..400)) / 2.0;
        let product = (id, name, random.u32(1..=BRANDS.len() as u32), price, random.u32(..500));
        shop.prepare_cached("INSERT INTO product VALUES (?, ?, ?, ?, ?)")?.execute(product)?;
        for _ in 0..random.u32(1..6) {
            let stars = random.u8(1..=5);
            shop.prepare_cached("INSERT INTO review (product_id, stars, comment) VALUES (?, ?, ?)")?
                .execute((id, stars, COMMENTS[usize::from(stars) - 1]))?;
        }
    }
    shop.commit()
}
