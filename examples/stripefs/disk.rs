//! A server's directory: files that are written whole and durably, and checked when read.
//!
//! A file is `stripefs`, the format's version, its body's CRC-32, and the body. Both numbers take
//! four bytes, little-endian. Every call here blocks.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

const MAGIC: &[u8; 8] = b"stripefs";
const VERSION: u32 = 1;
const HEADER_LEN: usize = 16;

pub(crate) struct Disk {
    data: PathBuf,
    partial: PathBuf,
    _lock: File,
}

impl Disk {
    /// Takes over the subdirectory `role` of `directory`, and clears what a crash left half written.
    pub(crate) fn open(directory: &Path, role: &str) -> io::Result<Self> {
        let parent = File::open(directory)?;
        let root = directory.join(role);
        let (data, partial) = (root.join("data"), root.join("partial"));
        fs::create_dir_all(&data)?;
        let lock = File::open(&root)?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other("another server is using it"),
            fs::TryLockError::Error(error) => error,
        })?;
        remove_tree(&partial)?;
        fs::create_dir(&partial)?;
        lock.sync_all()?;
        parent.sync_all()?;
        Ok(Self { data, partial, _lock: lock })
    }

    /// Returns once the file would survive a power cut. A crash before then leaves the old file or the
    /// new, and never a mixture.
    pub(crate) fn write(&self, name: &str, body: &[u8]) -> io::Result<()> {
        let checksum = crc32fast::hash(body);
        let mut file = NamedTempFile::new_in(&self.partial)?;
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes(), &checksum.to_le_bytes()].concat())?;
        file.write_all(body)?;
        file.as_file().sync_all()?;

        let path = self.data.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.data))?;
        file.persist(&path)?;
        self.sync_directories_of(&path)
    }

    /// Reads a body into the memory that `room` gives for its length.
    pub(crate) fn read<B: AsMut<[u8]>>(
        &self,
        name: &str,
        room: impl FnOnce(usize) -> B,
    ) -> io::Result<B> {
        let path = self.data.join(name);
        let refuse =
            |why: &str| io::Error::new(ErrorKind::InvalidData, format!("{} {why}", path.display()));
        let mut file = File::open(&path)?;
        let len = (file.metadata()?.len() as usize).checked_sub(HEADER_LEN);
        let len = len.ok_or_else(|| refuse("is damaged: it is too short"))?;

        let (mut magic, mut version, mut checksum) = ([0; 8], [0; 4], [0; 4]);
        for field in [&mut magic[..], &mut version, &mut checksum] {
            file.read_exact(field)?;
        }
        if magic != *MAGIC {
            return Err(refuse("is damaged: it has no header"));
        }
        let version = u32::from_le_bytes(version);
        if version != VERSION {
            let why = format!("has format {version}, and this stripefs reads only {VERSION}");
            return Err(refuse(&why));
        }

        let mut body = room(len);
        file.read_exact(body.as_mut())?;
        if crc32fast::hash(body.as_mut()) != u32::from_le_bytes(checksum) {
            return Err(refuse("is damaged: its checksum is wrong"));
        }
        Ok(body)
    }

    /// The names at the top, in order.
    pub(crate) fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
        let mut names = fs::read_dir(&self.data)?.map(name).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    /// Returns once the file would stay removed after a power cut.
    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.data.join(name);
        fs::remove_file(&path)?;
        self.sync_directories_of(&path)
    }

    /// Frees a subdirectory, if it is there.
    pub(crate) fn discard(&self, name: &str) -> io::Result<()> {
        remove_tree(&self.data.join(name))
    }

    /// A name is durable only once its directory is, and that directory may be new too.
    fn sync_directories_of(&self, path: &Path) -> io::Result<()> {
        let mut directories = path.ancestors().skip(1).take_while(|up| up.starts_with(&self.data));
        directories.try_for_each(|directory| File::open(directory)?.sync_all())
    }
}

fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
