//! Masks and read-only files, as git and the host change the project around them.

mod host_git;
mod identity;
mod masks;
