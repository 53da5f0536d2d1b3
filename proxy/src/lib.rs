//! An allowlist forward proxy.
