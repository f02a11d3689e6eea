//! Loading, sandboxing, writing and checking plugins.

mod conformance;
mod digests;
mod loading;
mod sandbox;
mod scaffold;
