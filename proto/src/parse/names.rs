//! Kinds, outcomes and the like, as pages show them and as people type them.

use std::str::FromStr;

use crate::Kind;

/// The kinds whose title is more than their name with spaces and a capital.
const TITLES: [(Kind, &str); 7] = [
    (Kind::GpuLost, "GPU lost"),
    (Kind::GpuHang, "GPU hang"),
    (Kind::GpuReset, "GPU reset"),
    (Kind::NoBinaryForGpu, "No binary for GPU"),
    (Kind::EccUncorrectable, "Uncorrectable ECC"),
    (Kind::EccCorrectable, "Correctable ECC"),
    (Kind::PcieError, "PCIe error"),
];

pub fn special_title(kind: Kind) -> Option<&'static str> {
    TITLES.iter().find(|(titled, _)| *titled == kind).map(|(_, title)| *title)
}

/// "GPU lost", `Gpu-Lost` and `GPU_LOST` as `gpu_lost`.
pub fn spell_name(text: &str) -> String {
    let words = Vec::from_iter(text.split([' ', '-', '_']).filter(|word| !word.is_empty()));
    match TITLES.iter().find(|(_, title)| title.eq_ignore_ascii_case(&words.join(" "))) {
        Some((kind, _)) => kind.name().to_owned(),
        None => words.join("_").to_lowercase(),
    }
}

pub fn name<T: FromStr>(text: &str) -> Result<T, T::Err> {
    spell_name(text).parse()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Outcome;

    #[test]
    fn whatever_a_page_calls_a_value_reads_back() {
        for &kind in Kind::ALL {
            let title = special_title(kind).map_or(kind.name().replace('_', " "), str::to_owned);
            assert_eq!((name(&title), name(&kind.name().to_uppercase())), (Ok(kind), Ok(kind)));
        }
        assert_eq!(name(" Time-limit "), Ok(Outcome::TimeLimit));
        assert!(name::<Kind>("GPU lots").unwrap_err().to_string().contains("did you mean gpu_lost?"));
    }
}
