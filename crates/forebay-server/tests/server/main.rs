//! The real `forebay` binary, against real servers.

mod clients;
mod commands;
mod crashes;
mod demo;
mod evict;
mod extras;
mod guards;
mod http;
mod interop;
mod lifecycle;
mod limits;
mod lock;
mod long;
mod node;
mod nodes;
mod resp;
mod shop;
mod writes;
