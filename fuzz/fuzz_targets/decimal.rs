//! Whatever `EBB.HINCRBYFLOAT` accepts can be added, and the sum that it stores is accepted again.

#![no_main]

#[path = "../../module/src/commands/decimal.rs"]
mod decimal;

use decimal::Decimal;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let mut numbers = text.split(|byte| *byte == b',').map(Decimal::parse);
    let Some(Some(first)) = numbers.next() else {
        return;
    };
    if let Some(sum) = first.plus(numbers.next().flatten().unwrap_or(first)) {
        let stored = Decimal::parse(sum.as_bytes());
        assert!(stored.is_some_and(Decimal::is_finite), "{sum}");
    }
});
