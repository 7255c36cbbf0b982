//! How data lies in memory, and the loops that pack and reduce it.
//!
//! A [`Layout`] is what MPI calls a type map (MPI 5.0, section 5.1). It is kept as three things that
//! vary independently: its bounds, its shape (which bytes, in which order) and its signature (which
//! elements). A [`Kernel`] combines packed elements.

mod array;
mod bounds;
mod copy;
mod element;
mod layout;
mod reduce;
mod shape;
mod signature;
mod stencil;
mod walk;

pub use array::{Distribution, Order, Slice, Spread};
pub use element::Element;
pub use layout::{Layout, LayoutError, MAX_DEPTH};
pub use reduce::{Kernel, Op};
pub use walk::Stride;
