//! Keeps the manual's command reference the same as the table.

use std::fmt::Write;

use super::table;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const MARKER: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p ebbtide-module manual -->\n";

#[test]
fn the_manual_lists_every_command_as_registered() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).expect("the page has its marker");
    let mut expected = format!("{prose}{MARKER}");
    for group in table::groups() {
        writeln!(
            expected,
            "\n### {}\n\n| Command | What it does | Time |\n|---|---|---|",
            group.title
        )
        .unwrap();
        for command in group.commands {
            let usage = format!("EBB.{} {}", command.name, command.syntax.replace('|', "\\|"));
            writeln!(
                expected,
                "| `{}` | {} | {} |",
                usage.trim_end(),
                command.summary,
                command.complexity
            )
            .unwrap();
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, expected).unwrap();
    }
    assert!(page == expected, "docs/commands.md is out of date: {MARKER}");
}
