//! `fit`, on spans that are made here so that their truth is known.

mod command;
mod files;
mod formats;
mod random_systems;
mod shapes;
mod spans;
#[path = "../support/mod.rs"]
mod support;
mod tokens;
