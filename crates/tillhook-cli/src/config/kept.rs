//! Secrets that tillhook makes once and keeps in files that only their owner can read.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tillhook_core::secret::{self, FactsSecret};

/// A secret's file, which may not exist yet.
#[derive(Clone, PartialEq, Eq)]
pub struct KeptSecret(pub PathBuf);

impl KeptSecret {
    /// The secret, if it has been made.
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        let path = self.0.display();
        match fs::read_to_string(&self.0) {
            Ok(text) => {
                let text =
                    secret::tidy(&text).with_context(|| format!("delete {path} to have a new secret made, as it"))?;
                Ok(Some(text.to_owned()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("can't read {path}; run as the user who owns it")),
        }
    }

    pub fn read_or_make(&self, make: fn() -> anyhow::Result<String>) -> anyhow::Result<String> {
        if let Some(text) = self.read()? {
            return Ok(text);
        }
        let text = make()?;
        write_private(&self.0, &format!("{text}\n"), false)
            .with_context(|| format!("can't write {}", self.0.display()))?;
        Ok(text)
    }
}

/// Writes a file with mode 0600, whole or not at all.
pub fn write_private(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
    Ok(())
}

/// Makes the folder for a laptop's database and secrets, hidden from Git.
pub(super) fn make_state_folder(folder: &Path) -> anyhow::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    DirBuilder::new()
        .mode(0o700)
        .create(folder)
        .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"))
        .with_context(|| format!("can't make {}; run in a folder that you can write to", folder.display()))
}

pub fn new_token() -> anyhow::Result<String> {
    Ok(hex::encode(random_bytes()?))
}

pub fn new_signing_secret() -> anyhow::Result<String> {
    Ok(format!("whsec_{}", new_token()?))
}

pub fn new_facts_secret() -> anyhow::Result<String> {
    Ok(FactsSecret::from_random(random_bytes()?).expose().to_owned())
}

fn random_bytes() -> anyhow::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("the system gave no random bytes: {error}"))?;
    Ok(bytes)
}
