//! Settings whose value is one of a fixed set of keywords.

use crate::parse::number::DecimalSeparator;

/// Implements [`Scalar`](super::Scalar) for a type, given its description in errors and each keyword with its value.
#[macro_export]
macro_rules! keyword {
    ($type:ident, $description:literal, $choices:expr) => {
        impl $crate::config::Scalar for $type {
            const NAME: &str = stringify!($type);

            fn parse(text: &str) -> $crate::error::Result<Self> {
                $crate::config::parse_choice(text, $description, &$choices)
            }

            fn build_schema() -> schemars::Schema {
                $crate::config::build_choices_schema(&$choices)
            }
        }
        $crate::config::scalar!($type);
    };
}
pub use keyword;

keyword!(DecimalSeparator, "a decimal separator", [(".", Self::Point), (",", Self::Comma)]);
