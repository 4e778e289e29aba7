//! The tillhook server and its commands.

fn main() {}
