//! The library against real Redis servers.

mod again;
mod attributes;
mod behind;
mod durability;
mod following;
mod formats;
mod leaderboard;
mod leases;
mod ledger;
mod limits;
mod lock;
mod naming;
mod outages;
mod reading;
mod schedules;
mod shielding;
mod shop;
mod through;
mod visitors;
