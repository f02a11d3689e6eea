//! Loading, sandboxing, writing and checking plugins.

mod conformance;
mod loading;
mod sandbox;
mod scaffold;
