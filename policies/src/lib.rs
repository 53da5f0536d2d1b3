//! Settings, their layering, and host and path patterns.
