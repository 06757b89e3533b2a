use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Tier, Usage};

/// What a million tokens cost, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Price {
    input: f64,
    #[serde(default)]
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

impl Price {
    /// The prices of a million tokens of input, and of output.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: None, cache_write: None }
    }

    /// The price of input that is read from a cache. Default: that of other input.
    pub fn cache_read(self, price: f64) -> Self {
        Self { cache_read: Some(price), ..self }
    }

    /// The price of input that is written to a cache. Default: that of other input.
    pub fn cache_write(self, price: f64) -> Self {
        Self { cache_write: Some(price), ..self }
    }

    /// What `usage` costs.
    pub fn of(&self, usage: Usage) -> f64 {
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let tokens = [
            usage.input_tokens.saturating_sub(cached),
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.output_tokens,
        ];
        tokens.into_iter().zip(self.rates()).map(|(count, rate)| count as f64 * rate).sum::<f64>()
            / 1e6
    }

    pub(crate) fn is_sensible(&self) -> bool {
        self.rates().iter().all(|rate| rate.is_finite() && *rate >= 0.0)
    }

    fn rates(&self) -> [f64; 4] {
        [
            self.input,
            self.cache_read.unwrap_or(self.input),
            self.cache_write.unwrap_or(self.input),
            self.output,
        ]
    }
}

/// Some calls, and what they used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// How many there were.
    pub calls: u64,
    /// The tokens that they reported.
    #[serde(flatten)]
    pub usage: Usage,
    /// What those cost, where a price is known.
    pub cost: f64,
    /// The calls that reported no usage, and so are missing from `usage` and `cost`.
    pub unreported: u64,
    /// The calls that reported usage but have no price, and so are missing from `cost`.
    pub unpriced: u64,
}

impl Totals {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.usage.add(other.usage);
        self.cost += other.cost;
        self.unreported += other.unreported;
        self.unpriced += other.unpriced;
    }
}

/// The calls that gave an answer, and apart from them those that did not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spend {
    /// The attempts that gave a whole answer.
    pub served: Totals,
    /// The attempts that failed, timed out, lost a race or were dropped.
    pub wasted: Totals,
}

impl Spend {
    fn add(&mut self, other: Self) {
        self.served.add(other.served);
        self.wasted.add(other.wasted);
    }
}

/// What generation and embeddings have used, up to one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SpendReport {
    /// All of it.
    pub total: Spend,
    /// By endpoint.
    pub endpoints: BTreeMap<String, Spend>,
    /// By tier, for the requests that had one.
    pub tiers: BTreeMap<Tier, Spend>,
}

impl SpendReport {
    pub(crate) fn new<'a>(meters: impl Iterator<Item = (&'a str, &'a Meter)>) -> Self {
        let mut report = Self::default();
        for (name, meter) in meters {
            let by_tier = *meter.0.lock();
            let endpoint = report.endpoints.entry(name.to_owned()).or_default();
            by_tier.iter().for_each(|&spend| endpoint.add(spend));
            report.total.add(*endpoint);
            for (tier, spend) in
                Tier::ALL.into_iter().zip(by_tier).filter(|(_, spend)| *spend != Spend::default())
            {
                report.tiers.entry(tier).or_default().add(spend);
            }
        }
        report
    }
}

/// One endpoint's spend in each tier, and last in none.
#[derive(Default)]
pub(crate) struct Meter(Mutex<[Spend; Tier::ALL.len() + 1]>);

impl Meter {
    pub(crate) fn record(
        &self,
        tier: Option<Tier>,
        is_served: bool,
        usage: Option<Usage>,
        price: Option<Price>,
    ) {
        let call = Totals {
            calls: 1,
            usage: usage.unwrap_or_default(),
            cost: usage.zip(price).map_or(0.0, |(usage, price)| price.of(usage)),
            unreported: usage.is_none().into(),
            unpriced: (usage.is_some() && price.is_none()).into(),
        };
        let spend = &mut self.0.lock()[tier.map_or(Tier::ALL.len(), |tier| tier as usize)];
        if is_served { &mut spend.served } else { &mut spend.wasted }.add(call);
    }
}
