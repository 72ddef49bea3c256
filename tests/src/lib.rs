//! The harness that starts real servers for tests and benchmarks.
