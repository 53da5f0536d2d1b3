//! What the fuzz targets check, as plain functions that tests replay.

pub mod guard;
pub mod proxy;
