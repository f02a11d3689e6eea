//! The image, the Helm chart, OCI registries and rolling upgrades. No engine runs here, so bubblewrap stands in for one.

mod artifacts;
mod chart;
mod container;
mod image;
mod kubernetes;
mod upgrade;
