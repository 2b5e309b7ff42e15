//! The library against real Redis servers.

mod again;
mod attributes;
mod following;
mod leaderboard;
mod leases;
mod limits;
mod lock;
mod outages;
mod reading;
mod schedules;
mod shielding;
mod shop;
mod visitors;
