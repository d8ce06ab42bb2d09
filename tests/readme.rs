//! The README shows the example that is compiled.

#[test]
fn the_readme_shows_the_embedding_example() {
    let example = include_str!("../examples/embed.rs");
    assert!(include_str!("../README.md").contains(&format!("```rust\n{example}```\n")));
    assert!(example.lines().count() <= 40);
}
