//! The arithmetic of `HINCRBYFLOAT`.
//!
//! Redis adds in 80-bit floats and prints 17 decimal places, which is why 0.1 and 0.2 make 0.3
//! there. Rust has no such type, so it is done in software, and the same on every processor.

use num_bigint::BigUint;
use rustc_apfloat::ieee::X87DoubleExtended as Extended;
use rustc_apfloat::{Float, Round, Status};

const PLACES: usize = 17;
/// The longest number that Redis reads.
const MAX_TEXT: usize = 5 * 1024 - 1;
const EXPONENT_BIAS: i32 = 16383 + 63;

#[derive(Clone, Copy)]
pub struct Decimal(Extended);

impl Decimal {
    /// `None` for NaN, and for what is too large or too small to hold.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() <= MAX_TEXT)?;
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let is_hex = unsigned.get(..2).is_some_and(|start| start.eq_ignore_ascii_case("0x"));
        let parsed = if is_hex {
            let exponent = if text.contains(['p', 'P']) { "" } else { "p0" };
            Extended::from_str_r(&format!("{text}{exponent}"), Round::NearestTiesToEven)
        } else if text.parse::<f64>().ok()?.is_infinite() && unsigned.starts_with(['i', 'I']) {
            return Some(Self(Extended::INFINITY));
        } else {
            Extended::from_str_r(text, Round::NearestTiesToEven)
        };
        let parsed = parsed.ok()?;
        let vanished = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
        (parsed.value.is_finite() && !vanished).then_some(Self(parsed.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum as text, or `None` if it is not finite.
    pub fn plus(self, other: Self) -> Option<String> {
        Some((self.0 + other.0).value).filter(|sum| sum.is_finite()).map(text)
    }
}

fn text(value: Extended) -> String {
    let bits = value.abs().to_bits();
    let exponent = ((bits >> 64) as i32).max(1) - EXPONENT_BIAS;
    // At most 64 and 57 bits.
    let scaled = u128::from(bits as u64) * 10u128.pow(PLACES as u32);
    let digits = match exponent.unsigned_abs() {
        left if exponent >= 0 => (BigUint::from(scaled) << left).to_string(),
        right @ ..128 => {
            let to_even = (scaled >> right) & 1;
            ((scaled + (1 << (right - 1)) - 1 + to_even) >> right).to_string()
        }
        _ => "0".into(),
    };
    let sign = if value.is_negative() && digits != "0" { "-" } else { "" };
    let digits = format!("{digits:0>width$}", width = PLACES + 1);
    let (whole, fraction) = digits.split_at(digits.len() - PLACES);
    let fraction = fraction.trim_end_matches('0');
    [sign, whole, if fraction.is_empty() { "" } else { "." }, fraction].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_have_the_digits_that_redis_gives() {
        let sums = [
            ("0.1", "0.2", "0.3"),
            ("10.50", "0.1", "10.6"),
            ("5.0e3", "2.0e2", "5200"),
            ("-1", "0.25", "-0.75"),
            ("0", "-1e-20", "0"),
            ("0x10", "0", "16"),
            ("1e20", "0", "100000000000000000000"),
            ("1000", "1.8", "1001.79999999999999999"),
        ];
        for (a, b, sum) in sums {
            let [a, b] = [a, b].map(|text| Decimal::parse(text.as_bytes()).unwrap());
            assert_eq!(a.plus(b).unwrap(), sum);
        }
    }

    #[test]
    fn what_is_not_a_number_is_refused() {
        for text in [
            "",
            " 1",
            "1 ",
            "nan",
            "1e5000",
            "1e-5000",
            "0x",
            "1e",
            "--1",
            "1e99999999999999999999",
        ] {
            assert!(Decimal::parse(text.as_bytes()).is_none(), "{text:?}");
        }
        assert!(!Decimal::parse(b"-Inf").unwrap().is_finite());
    }
}
