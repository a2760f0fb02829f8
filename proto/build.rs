//! Generates the API's types, and gives them the JSON form that commands print.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto,
    field_descriptor_proto::{Label, Type},
};
use tonic_prost_build::Builder;

const PACKAGE: &str = "faultline.v1";
const DERIVE_SERDE: &str = "#[derive(serde::Serialize, serde::Deserialize)]";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=faultline");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let mut files =
        fs::read_dir("faultline/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .codec_path("crate::codec::Codec")
        .extern_path(".google.protobuf.Timestamp", "crate::Time")
        .enum_attribute(".faultline.v1.HistoryEvent.event", DERIVE_SERDE)
        .enum_attribute(".faultline.v1.HistoryEvent.event", r#"#[serde(tag = "type", rename_all = "snake_case")]"#)
        .enum_attribute(".faultline.v1.HistoryEvent.event", "#[allow(clippy::large_enum_variant)]");
    let mut names = String::new();
    for file in descriptors.file.iter().filter(|file| file.package() == PACKAGE) {
        builder = file.message_type.iter().fold(builder, with_json_form);
        names.extend(file.enum_type.iter().map(name_table));
    }
    fs::write(out_dir.join("names.rs"), names)?;
    Ok(builder.compile_fds(descriptors)?)
}

fn with_json_form(builder: Builder, message: &DescriptorProto) -> Builder {
    // A history line is its oneof alone, tagged by `type`.
    if message.name() == "HistoryEvent" || message.name().ends_with("Request") || holds_history(message) {
        return builder;
    }
    let path = format!(".{PACKAGE}.{}", message.name());
    let builder = builder.message_attribute(&path, DERIVE_SERDE).message_attribute(&path, "#[serde(default)]");
    message.field.iter().fold(builder, |builder, field| match serde_options(field) {
        Some(options) => builder.field_attribute(format!("{path}.{}", field.name()), format!("#[serde({options})]")),
        None => builder,
    })
}

fn holds_history(message: &DescriptorProto) -> bool {
    message.field.iter().any(|field| field.type_name().ends_with(".HistoryEvent"))
}

/// Leaves unknown values out, and spells enumerations by name. Plain numbers are always known.
fn serde_options(field: &FieldDescriptorProto) -> Option<String> {
    const SKIP_UNKNOWN: &str = r#"skip_serializing_if = "crate::names::is_unknown""#;
    let repeated = field.label() == Label::Repeated;
    match field.r#type() {
        Type::Enum => {
            let enumeration = field.type_name().rsplit('.').next().unwrap_or_default();
            let form = if repeated { "list" } else { "one" };
            let write = format!("crate::names::write_{form}::<{enumeration}, _>");
            let read = format!("crate::names::read_{form}::<{enumeration}, _>");
            Some(format!(r#"{SKIP_UNKNOWN}, serialize_with = "{write}", deserialize_with = "{read}""#))
        }
        Type::String | Type::Bool | Type::Message => Some(SKIP_UNKNOWN.to_owned()),
        _ => (repeated || field.proto3_optional()).then(|| SKIP_UNKNOWN.to_owned()),
    }
}

fn name_table(enumeration: &EnumDescriptorProto) -> String {
    let unspecified = enumeration.value[0].name();
    let prefix = unspecified.trim_end_matches("UNSPECIFIED");
    let noun = prefix.trim_end_matches('_').replace('_', " ").to_lowercase();
    let entries = enumeration.value[1..].iter().map(|value| {
        let name = value.name()[prefix.len()..].to_lowercase();
        let variant: String = name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        format!("{variant} = {name:?}")
    });
    format!("named!({}, {noun:?}, {});\n", enumeration.name(), entries.collect::<Vec<_>>().join(", "))
}
