//! The links, driven directly.

mod conformance;
mod fabrics;
mod hosts;
mod strangers;
mod support;
