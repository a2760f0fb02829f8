//! Values as people type them. Each function serves as a clap `value_parser`.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use faultline_proto::parse::spell_name;
pub use faultline_proto::parse::{GpuName, Hosts, duration, fold_hosts, gpu, hosts};

/// In this machine's time zone.
pub fn time(text: &str) -> Result<faultline_proto::Time, String> {
    faultline_proto::parse::time_at(text, &jiff::ZonedDateTime::now())
}

/// One of an enumeration's names, which `--help` lists, shells complete and errors suggest.
pub fn one_of<T>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + Default + Send + Sync,
{
    AnySpelling(PossibleValuesParser::new(all.iter().copied().map(name))).map(move |given| {
        all.iter().copied().find(|&value| name(value).eq_ignore_ascii_case(&given)).unwrap_or_default()
    })
}

/// Takes a name as the dashboard shows it too.
#[derive(Clone)]
struct AnySpelling(PossibleValuesParser);

impl TypedValueParser for AnySpelling {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        given: &OsStr,
    ) -> Result<String, clap::Error> {
        self.0.parse_ref(command, flag, spell_name(&given.to_string_lossy()).as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as rack=r01")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A count of any size, or `all`.
pub fn limit(text: &str) -> Result<u64, String> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if is_number || text == "all" {
        Ok(text.parse().unwrap_or(u64::MAX))
    } else {
        Err("expected a count, or all".to_owned())
    }
}
