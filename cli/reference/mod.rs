//! Generates the manual's references, and checks that they are current. `UPDATE_EXPECT=1 cargo test` rewrites them.

mod api;
mod commands;
mod settings;

#[track_caller]
fn assert_current(page: &str, text: &str) {
    expect_test::expect_file![format!("{}/docs/reference/{page}", env!("CARGO_MANIFEST_DIR"))].assert_eq(text);
}

fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: &String| Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|");
    let rows = rows.into_iter().map(|row| format!("| {} |\n", row.each_ref().map(cell).join(" | ")));
    let rows = String::from_iter(rows);
    if rows.is_empty() { rows } else { format!("\n| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(N)) }
}
