//! The gRPC API, from its descriptors' comments.

use faultline_proto::DESCRIPTORS;
use prost::Message;
use prost_types::{FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet, field_descriptor_proto::Label};

use super::{assert_current, table};

// Field numbers in descriptor.proto, by which a comment is placed.
const MESSAGE: i32 = 4;
const ENUM: i32 = 5;
const SERVICE: i32 = 6;
const MEMBER: i32 = 2;

fn comment(file: &FileDescriptorProto, path: &[i32]) -> String {
    let location = file.source_code_info.as_ref().unwrap().location.iter().find(|it| it.path == path).unwrap();
    Vec::from_iter(location.leading_comments().split_whitespace()).join(" ")
}

fn heading(file: &FileDescriptorProto, name: &str, path: &[i32]) -> String {
    format!("\n### {name}\n\n{}", comment(file, path)).trim_end().to_owned() + "\n"
}

fn type_link(name: &str) -> String {
    match name.strip_prefix(".faultline.v1.") {
        Some(name) => format!("[{name}](#{})", name.to_lowercase()),
        None => name.trim_start_matches(".google.protobuf.").to_owned(),
    }
}

fn field_type(field: &FieldDescriptorProto) -> String {
    match field.type_name() {
        "" => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
        name => type_link(name),
    }
}

fn services(file: &FileDescriptorProto) -> String {
    let sections = (0..).zip(&file.service).map(|(place, service)| {
        let side = |is_stream, name| format!("{}{}", if is_stream { "stream " } else { "" }, type_link(name));
        let rows = (0..).zip(&service.method).map(|(index, it)| {
            let (takes, gives) =
                (side(it.client_streaming(), it.input_type()), side(it.server_streaming(), it.output_type()));
            [format!("`{}`", it.name()), takes, gives, comment(file, &[SERVICE, place, MEMBER, index])]
        });
        heading(file, service.name(), &[SERVICE, place]) + &table(["Call", "Takes", "Gives", "Meaning"], rows)
    });
    sections.collect()
}

fn types(file: &FileDescriptorProto) -> String {
    let messages = (0..).zip(&file.message_type).map(|(place, message)| {
        let rows = (0..).zip(&message.field).map(|(index, field)| {
            let entry = message.nested_type.iter().find(|it| field.type_name().ends_with(&format!(".{}", it.name())));
            let kind = match entry {
                Some(entry) => format!("map of {} to {}", field_type(&entry.field[0]), field_type(&entry.field[1])),
                None if field.label() == Label::Repeated => format!("repeated {}", field_type(field)),
                None => field_type(field),
            };
            [format!("`{}`", field.name()), kind, comment(file, &[MESSAGE, place, MEMBER, index])]
        });
        heading(file, message.name(), &[MESSAGE, place]) + &table(["Field", "Type", "Meaning"], rows)
    });
    let enums = (0..).zip(&file.enum_type).map(|(place, it)| {
        let rows = (0..).zip(&it.value);
        let rows = rows.map(|(index, it)| [format!("`{}`", it.name()), comment(file, &[ENUM, place, MEMBER, index])]);
        heading(file, it.name(), &[ENUM, place]) + &table(["Value", "Meaning"], rows)
    });
    messages.chain(enums).collect()
}

#[test]
fn the_reference_of_the_api_is_current() {
    let mut files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    files.retain(|file| file.package() == "faultline.v1");
    files.sort_by(|a, b| a.name.cmp(&b.name));
    let [services, types] = [services, types].map(|part| String::from_iter(files.iter().map(part)));
    let opening = "Generated from `proto/faultline/v1`. `--json` and history lines have these fields' names.";
    assert_current("api.md", &format!("# The gRPC API\n\n{opening}\n\n## Services\n{services}\n## Types\n{types}"));
}
