//! The installed commands, used as a user would. `cargo xtask test` stages the tree that they run from.

mod audit;
mod doctor;
mod doctor_programs;
mod ending;
mod hosts;
mod joining;
mod machines;
mod manual;
mod mps;
mod starting;
mod streams;
mod support;
mod terminal;
mod topo;
mod wrappers;
