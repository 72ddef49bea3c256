//! The Ebbtide module for Redis and Valkey.
