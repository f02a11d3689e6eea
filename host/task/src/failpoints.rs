//! Named moments at which a test can freeze a task, and then kill it there.
//!
//! A build with the `failpoints` feature arms the one that `FERRULE_FAILPOINT` names. Any other build has none.

#[cfg(any(test, feature = "failpoints"))]
pub use self::enabled::FailPoint;

#[cfg(not(any(test, feature = "failpoints")))]
pub struct FailPoint;

#[cfg(not(any(test, feature = "failpoints")))]
impl FailPoint {
    pub fn from_environment() -> Self {
        Self
    }

    pub async fn freeze_at(&self, _name: &str) {}
}

#[cfg(any(test, feature = "failpoints"))]
mod enabled {
    use tokio_util::sync::CancellationToken;

    pub struct FailPoint {
        pub armed: Option<String>,
        pub reached: CancellationToken,
    }

    impl FailPoint {
        pub fn from_environment() -> Self {
            Self { armed: std::env::var("FERRULE_FAILPOINT").ok(), reached: CancellationToken::new() }
        }

        pub fn is_armed(&self, name: &str) -> bool {
            self.armed.as_deref() == Some(name)
        }

        pub async fn freeze_at(&self, name: &str) {
            if self.is_armed(name) {
                tracing::warn!("frozen at the fail point {name}");
                self.reached.cancel();
                std::future::pending().await
            }
        }
    }
}
