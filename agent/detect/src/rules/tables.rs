//! The vendors' error codes, by number, name and message.

use std::{collections::HashMap, sync::LazyLock};

use faultline_proto::Vendor;
use serde::{Deserialize, de::IntoDeserializer};

use super::{Classification, Role};

/// Each table's name in rules, what it is called in text, its vendor and its rows.
const SOURCES: [(&str, &str, Vendor, &str); 10] = [
    ("xid", "Xid", Vendor::Nvidia, include_str!("../../rules/tables/xid.tsv")),
    ("sxid", "SXid", Vendor::Nvidia, include_str!("../../rules/tables/sxid.tsv")),
    ("cuda", "CUDA error", Vendor::Nvidia, include_str!("../../rules/tables/cuda.tsv")),
    ("hip", "HIP error", Vendor::Amd, include_str!("../../rules/tables/hip.tsv")),
    ("hsa", "HSA status", Vendor::Amd, include_str!("../../rules/tables/hsa.tsv")),
    ("nccl", "NCCL error", Vendor::Nvidia, include_str!("../../rules/tables/nccl.tsv")),
    ("nvml", "NVML error", Vendor::Nvidia, include_str!("../../rules/tables/nvml.tsv")),
    ("cublas", "cuBLAS status", Vendor::Nvidia, include_str!("../../rules/tables/cublas.tsv")),
    ("cudnn", "cuDNN status", Vendor::Nvidia, include_str!("../../rules/tables/cudnn.tsv")),
    ("ib", "InfiniBand status", Vendor::Unspecified, include_str!("../../rules/tables/ib.tsv")),
];

pub static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| SOURCES.into_iter().map(Table::new).collect());

#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    pub title: &'static str,
    pub vendor: Vendor,
    pub codes: Vec<Code>,
    by_name: HashMap<u64, usize>,
    by_number: Vec<(u32, usize)>,
}

#[derive(Debug)]
pub struct Code {
    /// The present number, and then any that older releases used and no code has now.
    pub numbers: Vec<u32>,
    /// Separated by spaces.
    names: &'static str,
    pub message: &'static str,
    /// A code with no kind is a status, and not a failure.
    pub class: Classification,
    pub role: Option<Role>,
}

impl Code {
    fn new(row: &'static str) -> Self {
        fn optional<'a, T: Deserialize<'a>>(cell: &'a str) -> Option<T> {
            let value =
                |cell: &'a str| -> Result<T, serde::de::value::Error> { T::deserialize(cell.into_deserializer()) };
            (!cell.is_empty() && cell != "-").then(|| value(cell).expect("the tables are fixed and tested"))
        }
        let mut cells = row.split('\t');
        let [numbers, names, kind, message, severity, blame, action, role] =
            [(); 8].map(|()| cells.next().unwrap_or(""));
        let (kind, severity, blame, action) = (optional(kind), optional(severity), optional(blame), optional(action));
        Self {
            numbers: numbers.split(' ').filter_map(number).collect(),
            names: names.trim_matches('-'),
            message: message.trim_start_matches('-'),
            class: Classification { kind, severity, blame, action },
            role: optional(role),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_terminator(' ')
    }

    /// The vendor's spelling of a name that [`Table::named`] matched, or else its first name.
    pub fn name(&self, printed: &str) -> Option<&'static str> {
        let alike = || self.names().find(|name| key(name) == key(printed));
        self.names().find(|name| *name == printed).or_else(alike).or_else(|| self.names().next())
    }
}

impl Table {
    fn new((name, title, vendor, rows): (&'static str, &'static str, Vendor, &'static str)) -> Self {
        let codes: Vec<Code> = rows.lines().filter(|row| !row.starts_with('#')).map(Code::new).collect();
        let names = codes.iter().enumerate().flat_map(|(row, code)| code.names().map(move |name| (key(name), row)));
        let numbers =
            codes.iter().enumerate().flat_map(|(row, code)| code.numbers.iter().map(move |number| (*number, row)));
        let mut by_number: Vec<_> = numbers.collect();
        by_number.sort_unstable();
        Self { name, title, vendor, by_name: names.collect(), by_number, codes }
    }

    pub fn find(name: &str) -> Option<&'static Self> {
        TABLES.iter().find(|table| table.name == name)
    }

    pub fn numbered(&self, number: u32) -> Option<&Code> {
        let found = self.by_number.binary_search_by_key(&number, |entry| entry.0).ok()?;
        Some(&self.codes[self.by_number[found].1])
    }

    /// Ignores case and underscores, since TensorFlow spells `hipErrorNoDevice` as `HIP_ERROR_NoDevice`.
    pub fn named(&self, name: &str) -> Option<&Code> {
        self.by_name.get(&key(name)).map(|row| &self.codes[*row])
    }

    pub fn holds_xids(&self) -> bool {
        matches!(self.name, "xid" | "sxid")
    }
}

fn key(name: &str) -> u64 {
    let letters = name.bytes().filter(|byte| *byte != b'_');
    letters.fold(0, |key: u64, byte| (key ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x0100_0000_01b3))
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u32> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u32::from_str_radix(digits, 16).ok())
}
