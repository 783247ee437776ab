//! Files that appear whole or not at all.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::TempPath;

/// A file that is being written beside its place, and takes it once finished. Dropped, it leaves nothing
/// unless it was revealed.
pub struct Draft {
    file: BufWriter<File>,
    /// `None` for a device or a pipe, which is written as it is: renaming would replace it.
    temporary: Option<TempPath>,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path) -> io::Result<Self> {
        // A link is followed, so that it stays a link.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let (file, temporary) = if path.exists() && !path.is_file() {
            (File::options().write(true).open(&path)?, None)
        } else {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let made = tempfile::Builder::new().prefix(".hopmeter").make_in(folder, |path| File::create_new(path))?;
            let (file, temporary) = made.into_parts();
            (file, Some(temporary))
        };
        Ok(Self { file: BufWriter::new(file), temporary, path })
    }

    /// Keeps what is written from now on as `PATH.partial` until it is finished, so that a killed run leaves it in sight.
    pub(super) fn reveal(&mut self) {
        const MOST_NAMES: u32 = 1000;
        let Some(temporary) = &mut self.temporary else { return };
        // Those of earlier runs are kept.
        for number in 1..=MOST_NAMES {
            let mut name = self.path.clone().into_os_string();
            name.push(if number == 1 { ".partial".to_owned() } else { format!(".partial.{number}") });
            if Path::new(&name).exists() {
                continue;
            }
            if let Ok(mut visible) = TempPath::try_from_path(name) {
                visible.disable_cleanup(true);
                if std::fs::rename(&*temporary, &visible).is_ok() {
                    *temporary = visible;
                }
            }
            return;
        }
    }

    pub(super) fn failure(&self) -> String {
        format!("can't write {}", self.path.display())
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        let failure = self.failure();
        let placed = self.file.flush().and_then(|()| match self.temporary {
            Some(temporary) => self.file.get_ref().sync_all().and_then(|()| Ok(temporary.persist(&self.path)?)),
            None => Ok(()),
        });
        placed.context(failure)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Writes a whole file or none of it.
pub fn write_file(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let written = Draft::new(path).and_then(|mut draft| draft.write_all(contents).map(|()| draft));
    written.with_context(|| format!("can't write {}", path.display()))?.finish()
}
