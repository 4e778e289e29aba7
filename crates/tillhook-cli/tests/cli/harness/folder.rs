use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::soon;

/// A scratch folder to run the binary in.
pub struct Folder(TempDir);

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The binary, with an empty environment, so that no real key or setting can reach it.
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tillhook"));
        command.args(args).current_dir(self.0.path()).env_clear();
        command
    }

    /// Runs a command line whose arguments have no spaces.
    pub async fn run(&self, line: &str) -> Finished {
        finish(&mut self.command(line.split_whitespace()), b"").await
    }
}

/// Runs any program to its end, with `input` on its standard input.
pub async fn finish(command: &mut Command, input: &[u8]) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("can't run {command:?}: {error}; run scripts/setup"));
    let mut stdin = child.stdin.take().unwrap();
    // A program may exit without reading.
    let feed = async move { stdin.write_all(input).await.ok() };
    let output = soon("a command to end", async { tokio::join!(feed, child.wait_with_output()).1.unwrap() }).await;
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Finished {
    /// The output of a command that must have succeeded, trimmed.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout.trim()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }

    /// Checks the exit code, and that the error has each of `words`.
    #[track_caller]
    pub fn assert_failed(&self, code: i32, words: &[&str]) {
        assert!(
            self.code == code && words.iter().all(|word| self.stderr.contains(word)),
            "wanted {words:?}: {self:#?}"
        );
    }
}
