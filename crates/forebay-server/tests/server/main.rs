//! The real `forebay` binary, against real servers.

mod alerts;
mod clients;
mod commands;
mod crashes;
mod crowding;
mod demo;
mod docs;
mod evict;
mod extras;
mod guards;
mod http;
mod interop;
mod lifecycle;
mod limits;
mod lock;
mod long;
mod monitoring;
mod node;
mod nodes;
mod resp;
mod setup;
mod shop;
mod snippets;
mod tools;
mod writes;
