//! Serves MySQL rows to any Redis or HTTP client, through memory and Redis.
