use std::sync::Arc;

use crate::{
    ConfigError,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Balances are kept in thousandths of a resend.
const RESEND: u64 = 1000;

/// Limits resends to a share of requests, so that they cannot multiply an outage.
///
/// Clones share one balance. By default each request earns half a resend, the balance starts at
/// 20, and at most 200 are saved up.
#[derive(Clone, Debug)]
pub struct Budget {
    balance: Arc<AtomicU64>,
    per_request: u64,
    reserve: u64,
    ceiling: u64,
}

impl Budget {
    /// A budget that starts with `reserve` resends, earns `ratio` of one for each request, and
    /// saves up at most `ceiling`.
    pub fn new(ratio: f64, reserve: u32, ceiling: u32) -> Result<Self, ConfigError> {
        ConfigError::ensure(
            (0.0..=1000.0).contains(&ratio),
            "budget_ratio",
            "must be from 0 to 1000",
        )?;
        ConfigError::ensure(
            reserve <= ceiling,
            "budget_reserve",
            "must not exceed `budget_ceiling`",
        )?;
        Ok(Self {
            balance: Arc::new(AtomicU64::new(u64::from(reserve) * RESEND)),
            per_request: (ratio * RESEND as f64).round() as u64,
            reserve: u64::from(reserve) * RESEND,
            ceiling: u64::from(ceiling) * RESEND,
        })
    }

    /// A handle on the same balance whose deposits are nil, for a second layer that sees the
    /// same requests.
    #[must_use]
    pub fn spend_only(&self) -> Self {
        Self { per_request: 0, ..self.clone() }
    }

    /// This budget's rules on the balance of `earlier`, which the two then share.
    #[must_use]
    pub fn resume(&self, earlier: &Self) -> Self {
        earlier.balance.fetch_min(self.ceiling, Relaxed);
        Self { balance: earlier.balance.clone(), ..*self }
    }

    /// Credits one request. A full balance is only read, so healthy traffic shares no write.
    #[inline]
    pub fn deposit(&self) {
        let _full = self.balance.fetch_update(Relaxed, Relaxed, |balance| {
            (balance < self.ceiling).then(|| self.ceiling.min(balance + self.per_request))
        });
    }

    /// Gives back what a request has paid for its resends, since they have cured its failure.
    pub fn refund(&self, resends: u32) {
        let _never_fails = self.balance.fetch_update(Relaxed, Relaxed, |balance| {
            Some(self.ceiling.min(balance + u64::from(resends) * RESEND))
        });
    }

    /// Pays for one resend, if the balance allows.
    #[must_use]
    pub fn withdraw(&self) -> bool {
        self.withdraw_above(0)
    }

    /// Pays for a resend that is unlikely to help, if half of the reserve is then left for others.
    #[must_use]
    pub fn withdraw_spare(&self) -> bool {
        self.withdraw_above(self.reserve / 2)
    }

    fn withdraw_above(&self, floor: u64) -> bool {
        let pay = |balance: u64| balance.checked_sub(RESEND).filter(|&left| left >= floor);
        self.balance.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(0.5, 20, 200).expect("the defaults are valid")
    }
}
