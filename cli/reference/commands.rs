//! The commands, from their `--help`.

use clap::{Arg, Command, CommandFactory};

use super::{assert_current, table};

fn row(argument: &Arg) -> [String; 3] {
    let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let choices = Vec::from_iter(argument.get_possible_values().iter().map(|it| it.get_name().to_owned()));
        if !choices.is_empty() {
            meaning += &format!(" [one of: {}]", choices.join(", "));
        }
        meaning.extend(argument.get_default_values().iter().map(|it| format!(" [default: {}]", it.display())));
    }
    let variable = argument.get_env().map(|name| format!("`{}`", name.display()));
    [format!("`{argument}`"), meaning.replace('<', "&lt;"), variable.unwrap_or_default()]
}

fn is_for_connecting(argument: &Arg) -> bool {
    argument.get_help_heading() == Some("Connection")
}

fn section(command: &Command, parent: &str) -> String {
    let name = format!("{parent} {}", command.get_name());
    let mut text = format!("\n## {}\n\n{}.\n", name.trim(), command.get_about().unwrap());
    let shown = command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help");
    let (connecting, own): (Vec<_>, Vec<_>) = shown.partition(|it| is_for_connecting(it));
    text += &table(["Argument", "Meaning", "Variable"], own.into_iter().map(row));
    if !connecting.is_empty() {
        text += "\nIt takes the flags for [connecting](#connecting).\n";
    }
    text.extend(command.get_after_help().map(|examples| format!("\n```text\n{examples}\n```\n")));
    text + &sections(command, &name)
}

fn sections(command: &Command, name: &str) -> String {
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    shown.map(|it| section(it, name)).collect()
}

#[test]
fn the_reference_of_commands_is_current() {
    let mut root = crate::Cli::command();
    root.build();
    let connecting = root.find_subcommand("faults").unwrap().get_arguments().filter(|it| is_for_connecting(it));
    let page = format!(
        "# Commands\n\nGenerated from `--help`. Status 2 is an error, and 1 and 3 are answers.\n\n## Connecting\n{}{}",
        table(["Argument", "Meaning", "Variable"], connecting.map(row)),
        sections(&root, "")
    );
    assert_current("commands.md", &page);
}
