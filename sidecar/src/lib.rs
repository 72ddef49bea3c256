//! The Ebbtide sidecar.
