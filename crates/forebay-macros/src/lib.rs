//! The caching attributes of Forebay.
