//! The links, driven directly.

mod conformance;
mod hosts;
mod strangers;
mod support;
