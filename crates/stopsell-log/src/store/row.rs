//! A transaction in 24 bytes, and its class.

use stopsell_core::units::Time;

/// One transaction.
#[derive(Debug, Clone, Copy, Default)]
pub struct Row {
    pub time: Time,
    /// In millionths of the currency unit.
    pub(crate) amount: i64,
    /// `profile << FLAG_BITS | flags`.
    pub(crate) tag: u32,
    /// The row's index in the input, which is also the index of its latency, session and scores.
    pub position: u32,
}

impl Row {
    const ERROR_FLAG: u32 = 1;
    /// The revenue cell is empty.
    const MISSING_AMOUNT_FLAG: u32 = 2;
    /// The row does not match `log.revenue.only`, so its amount is a price and not revenue.
    const REVENUE_INELIGIBLE_FLAG: u32 = 4;
    const FLAG_BITS: u32 = 3;

    #[inline]
    pub(crate) fn new(time: Time, profile: u32, is_error: bool, amount: Option<i64>, position: usize) -> Self {
        let flags =
            (u32::from(amount.is_none()) * Self::MISSING_AMOUNT_FLAG) | (u32::from(is_error) * Self::ERROR_FLAG);
        Self { time, amount: amount.unwrap_or(0), tag: profile << Self::FLAG_BITS | flags, position: position as u32 }
    }

    /// The amount if the row is a success that matches `log.revenue.only`, and otherwise 0. In millionths.
    #[inline]
    pub fn revenue(&self) -> i64 {
        std::hint::select_unpredictable(
            self.tag & (Self::ERROR_FLAG | Self::REVENUE_INELIGIBLE_FLAG) == 0,
            self.amount,
            0,
        )
    }

    /// The value of the revenue cell in millionths, whether or not it was earned. An empty cell is 0.
    #[inline]
    pub fn amount(&self) -> i64 {
        self.amount
    }

    /// Whether the revenue cell has a value.
    pub(crate) fn has_amount(&self) -> bool {
        self.tag & Self::MISSING_AMOUNT_FLAG == 0
    }

    #[inline]
    pub fn profile(&self) -> u32 {
        self.tag >> Self::FLAG_BITS
    }

    #[inline]
    pub fn is_error(&self) -> bool {
        self.tag & Self::ERROR_FLAG != 0
    }

    /// Whether the row matches `log.revenue.only`, whatever its outcome.
    #[inline]
    fn is_revenue_eligible(&self) -> bool {
        self.tag & Self::REVENUE_INELIGIBLE_FLAG == 0
    }

    /// Whether the row is a success that matches `log.revenue.only`, and its revenue cell is empty.
    #[inline]
    pub fn is_revenue_missing(&self) -> bool {
        self.is_revenue_eligible()
            & (self.tag & (Self::ERROR_FLAG | Self::MISSING_AMOUNT_FLAG) == Self::MISSING_AMOUNT_FLAG)
    }

    pub(crate) fn set_profile(&mut self, profile: u32) {
        self.tag = profile << Self::FLAG_BITS | self.tag & ((1 << Self::FLAG_BITS) - 1);
    }

    pub(crate) fn mark_revenue_ineligible(&mut self) {
        self.tag |= Self::REVENUE_INELIGIBLE_FLAG;
    }

    pub(crate) fn clear_amount(&mut self) {
        self.amount = 0;
        self.tag |= Self::MISSING_AMOUNT_FLAG;
    }
}

/// How the scenario classifies a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RowClass {
    Success,
    Error,
    /// The outcome is listed under `log.outcome.ignore`.
    Ignored,
    /// `log.only` or `log.except` excludes the row.
    Excluded,
    /// `log.decision` says that production blocked the call, so it has no outcome.
    Blocked,
}

impl RowClass {
    /// The reader tags each row with `profile << BITS | class`.
    pub(crate) const BITS: u32 = 3;

    /// The class in a reader's tag.
    #[inline]
    pub(crate) fn from_tag(tag: u32) -> Self {
        match tag & ((1 << Self::BITS) - 1) {
            0 => Self::Success,
            1 => Self::Error,
            2 => Self::Ignored,
            4 => Self::Blocked,
            _ => Self::Excluded,
        }
    }

    #[inline]
    pub fn is_replayed(self) -> bool {
        matches!(self, Self::Success | Self::Error)
    }

    /// Whether the log keeps such rows. Of any other class it keeps only a count.
    #[inline]
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Success | Self::Error | Self::Blocked)
    }
}
