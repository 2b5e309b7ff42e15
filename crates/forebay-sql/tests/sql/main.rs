//! Tests against real databases.

mod feed;
