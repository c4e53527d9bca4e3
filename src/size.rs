//! A size as the user writes it.

use leaktop_view::diff::Increase;

const UNITS: [(&str, f64); 4] = [("k", 1.0), ("m", 2.0), ("g", 3.0), ("t", 4.0)];

/// Reads `20GiB`, `1.5 GB` or a number of bytes. A bare `G` is binary, as it is to Slurm and Docker.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let factor = UNITS.iter().find_map(|&(prefix, power)| match unit.strip_prefix(prefix)? {
        "" | "i" | "ib" => Some(1024_f64.powf(power)),
        "b" => Some(1000_f64.powf(power)),
        _ => None,
    });
    let factor = factor.or(["", "b"].contains(&unit).then_some(1.0));
    let bytes = number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| (number * factor).round());
    let bytes = bytes.filter(|bytes| (1.0..u64::MAX as f64).contains(bytes)).map(|bytes| bytes as u64);
    bytes.ok_or_else(|| {
        format!("{text:?} is not a size; write a number above 0 and a unit, as in 20GiB, 512MiB or 1.5GB")
    })
}

/// Reads `10%` or `200MiB`. A bare number is refused, since it could mean either.
pub fn parse_increase(text: &str) -> Result<Increase, String> {
    let increase = match text.trim().strip_suffix('%') {
        Some(number) => {
            number.trim().parse().ok().filter(|it| (0.0..f64::INFINITY).contains(it)).map(Increase::Percent)
        }
        None => parse_size(text).ok().filter(|_| text.contains(char::is_alphabetic)).map(Increase::Bytes),
    };
    increase.ok_or_else(|| format!("{text:?} is not an increase; write a percentage or a size, as in 10% or 200MiB"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_or_decimal_as_their_units_say() {
        let sizes = ["20GiB", " 1.5 gb", "512M", "64Ki", "1000", "7 B"].map(|text| parse_size(text).ok());
        assert_eq!(sizes, [20 << 30, 1_500_000_000, 512 << 20, 64 << 10, 1_000, 7].map(Some));
        for text in ["", "GiB", "0", "-1GiB", "20 gigs", "1,5GB", "inf", "nan", "99999999TiB", "80%"] {
            assert!(parse_size(text).is_err_and(|error| error.contains("20GiB")), "{text}");
        }
    }
}
