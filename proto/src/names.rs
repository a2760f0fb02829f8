//! Enumerations by their public names, as in `gpu_lost`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A word that names no value of an enumeration.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown {noun} {given:?}; {hint}")]
pub struct UnknownName {
    noun: &'static str,
    given: String,
    hint: String,
}

impl UnknownName {
    pub fn new(noun: &'static str, given: &str, names: &[&str]) -> Self {
        let given: String = given.chars().take(64).collect();
        let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase());
        let nearest = names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let hint = match nearest.filter(|name| likeness(name) > 0.8) {
            Some(name) => format!("did you mean {name}?"),
            None => format!("expected one of {}", names.join(", ")),
        };
        Self { noun, given, hint }
    }
}

macro_rules! named {
    ($type:ident, $noun:literal, $($variant:ident = $name:literal),+) => {
        impl crate::$type {
            /// Every value but `Unspecified`.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The public name, which is empty for `Unspecified`.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Unspecified => "",
                    $(Self::$variant => $name),+
                }
            }
        }

        impl fmt::Display for crate::$type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.name())
            }
        }

        impl FromStr for crate::$type {
            type Err = UnknownName;

            fn from_str(name: &str) -> Result<Self, UnknownName> {
                match name {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(UnknownName::new($noun, name, &[$($name),+])),
                }
            }
        }

        impl Serialize for crate::$type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> Deserialize<'de> for crate::$type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                // People must name a value, but saved state gives back whatever it was given.
                let is_state = !deserializer.is_human_readable();
                match String::deserialize(deserializer)? {
                    name if name.is_empty() && is_state => Ok(Self::Unspecified),
                    name => name.parse().map_err(de::Error::custom),
                }
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/names.rs"));

pub(crate) fn is_unknown<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn write_one<E, S>(number: &i32, serializer: S) -> Result<S::Ok, S::Error>
where
    E: TryFrom<i32> + Default + Serialize,
    S: Serializer,
{
    E::try_from(*number).unwrap_or_default().serialize(serializer)
}

pub(crate) fn read_one<'de, E, D>(deserializer: D) -> Result<i32, D::Error>
where
    E: Into<i32> + Deserialize<'de>,
    D: Deserializer<'de>,
{
    Ok(Option::<E>::deserialize(deserializer)?.map_or(0, E::into))
}

pub(crate) fn write_list<E, S>(numbers: &[i32], serializer: S) -> Result<S::Ok, S::Error>
where
    E: TryFrom<i32> + Serialize,
    S: Serializer,
{
    serializer.collect_seq(numbers.iter().filter_map(|number| E::try_from(*number).ok()))
}

pub(crate) fn read_list<'de, E, D>(deserializer: D) -> Result<Vec<i32>, D::Error>
where
    E: Into<i32> + Deserialize<'de>,
    D: Deserializer<'de>,
{
    Ok(Vec::<E>::deserialize(deserializer)?.into_iter().map(E::into).collect())
}

#[cfg(test)]
mod tests {
    use crate::{Fault, Kind};

    #[test]
    fn json_leaves_out_what_is_unknown_and_keeps_a_known_zero() {
        let fault = Fault { kind: Kind::GpuLost.into(), rank: Some(0), count: 1, ..Fault::default() };
        let json = serde_json::to_string(&fault).unwrap();
        assert_eq!(json, r#"{"revision":0,"count":1,"kind":"gpu_lost","rank":0}"#);
        assert_eq!(serde_json::from_str::<Fault>(&json).unwrap(), fault);
    }

    #[test]
    fn a_mistyped_name_gets_a_suggestion() {
        let error = "gpu_lots".parse::<Kind>().unwrap_err();
        assert_eq!(error.to_string(), r#"unknown kind "gpu_lots"; did you mean gpu_lost?"#);
    }
}
