//! When a failed delivery is tried again.

use std::time::Duration;

/// Jitter shortens a wait by up to this share, so that deliveries which failed together don't return together.
const JITTER_SHARE: f64 = 0.1;

/// A doubling backoff with a limit on attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The wait after the first failure.
    pub first: Duration,
    /// The longest wait.
    pub max: Duration,
    /// The failure that makes a delivery dead.
    pub attempts: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self { first: Duration::from_secs(10), max: Duration::from_secs(3600), attempts: 8 }
    }
}

impl Retry {
    /// The wait after failure number `failures`, or `None` if that was the last. `jitter` is any random byte.
    pub fn wait_after(&self, failures: u32, jitter: u8) -> Option<Duration> {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max);
        let cut = doubled.mul_f64(JITTER_SHARE * f64::from(jitter) / f64::from(u8::MAX));
        (failures < self.attempts).then(|| doubled - cut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_until_the_eighth_failure() {
        let waits: Vec<_> = (1..=8).map(|n| Retry::default().wait_after(n, 0).map(|wait| wait.as_secs())).collect();
        assert_eq!(waits, [Some(10), Some(20), Some(40), Some(80), Some(160), Some(320), Some(640), None]);
    }

    #[test]
    fn no_wait_passes_the_maximum() {
        let retry = Retry { attempts: u32::MAX, ..Retry::default() };
        for failures in [10, 33, 4_000_000] {
            assert_eq!(retry.wait_after(failures, 0), Some(Duration::from_secs(3600)));
        }
    }

    #[test]
    fn jitter_takes_at_most_a_tenth() {
        assert_eq!(Retry::default().wait_after(1, u8::MAX), Some(Duration::from_secs(9)));
    }
}
