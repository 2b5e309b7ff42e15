//! The library against real Redis servers.

mod following;
mod leases;
mod limits;
mod outages;
mod reading;
mod schedules;
mod shielding;
mod shop;
