//! Masks and read-only files, as git and the host change the project around them.

mod branches;
mod identity;
mod masks;
