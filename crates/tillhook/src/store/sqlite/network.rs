//! Refuses a database on a network file system. SQLite's log needs memory that all its users share, and locks that such
//! systems often ignore. A second machine, as in a rolling deploy, would then damage the file.

use std::path::Path;

use crate::store::OpenError;

/// As the system names them, without the `fuse.` of those that run as programs.
const NETWORK_TYPES: [&str; 26] = [
    "afpfs",
    "afs",
    "beegfs",
    "blobfuse",
    "blobfuse2",
    "ceph",
    "ceph-fuse",
    "cifs",
    "gcsfuse",
    "gfs2",
    "glusterfs",
    "goofys",
    "gpfs",
    "juicefs",
    "lustre",
    "mountpoint-s3",
    "nfs",
    "nfs4",
    "ocfs2",
    "rclone",
    "s3fs",
    "seaweedfs",
    "smb3",
    "smbfs",
    "sshfs",
    "webdav",
];

pub(in crate::store) fn refuse(path: &Path) -> Result<(), OpenError> {
    let path = std::path::absolute(path).unwrap_or_default();
    // It needn't exist yet, and nor need the file that it links to.
    let target = std::fs::read_link(&path).map_or_else(|_| path.clone(), |link| path.with_file_name("").join(link));
    let Some(real) = target.ancestors().find_map(|part| part.canonicalize().ok()) else { return Ok(()) };
    match type_of(&real).filter(|name| is_network(name)) {
        None => Ok(()),
        Some(name) => Err(OpenError::Location(format!(
            "{} is on a network file system ({name}), where SQLite can lose data; move it with its -wal file to a local \
             disk or a block volume, or use PostgreSQL",
            path.display()
        ))),
    }
}

fn is_network(name: &str) -> bool {
    // A program that has no type of its own gives its server's address.
    NETWORK_TYPES.contains(&name.trim_start_matches("fuse.")) || name.contains(':')
}

#[cfg(not(target_os = "macos"))]
fn type_of(real: &Path) -> Option<String> {
    let mounts = std::fs::read("/proc/self/mounts").ok()?;
    mounted_type(&String::from_utf8_lossy(&mounts), real).map(str::to_owned)
}

#[cfg(target_os = "macos")]
fn type_of(real: &Path) -> Option<String> {
    Some(nix::sys::statfs::statfs(real).ok()?.filesystem_type_name().to_owned())
}

/// The type of the deepest mount that holds `real`. Of two in one place the later hides the earlier.
#[cfg(not(target_os = "macos"))]
fn mounted_type<'a>(mounts: &'a str, real: &Path) -> Option<&'a str> {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        let (device, place, name) = (fields.next()?, fields.next()?, fields.next()?);
        // Some programs give their name as the device.
        Some((place.replace("\\040", " "), if name == "fuse" { device } else { name }))
    });
    mounts.filter(|(place, _)| real.starts_with(place)).max_by_key(|(place, _)| place.len()).map(|(_, name)| name)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_mount_decides() {
        let mounts = "/dev/vda / ext4 rw 0 0\nsystemd-1 /mnt/shared autofs rw 0 0\nfiler:/a /mnt/shared nfs4 rw 0 0\n\
                      /dev/vdb /mnt/shared/local xfs rw 0 0\nbucket /mnt/my\\040bucket fuse.gcsfuse rw 0 0\n\
                      host /home virtiofs rw 0 0\nmountpoint-s3 /mnt/s3 fuse rw 0 0\n/srv/real /mnt/bound fuse rw 0 0\n\
                      mfs#master:9421 /mnt/moose fuse rw 0 0\nhttp://filer/dav /mnt/dav fuse rw 0 0";
        for (path, expected) in [
            ("/var/lib/store.db", false),
            ("/mnt/shared/store.db", true),
            ("/mnt/shared-not/store.db", false),
            ("/mnt/shared/local/store.db", false),
            ("/mnt/my bucket/store.db", true),
            ("/home/store.db", false),
            ("/mnt/s3/store.db", true),
            ("/mnt/bound/store.db", false),
            ("/mnt/moose/store.db", true),
            ("/mnt/dav/store.db", true),
        ] {
            assert_eq!(is_network(mounted_type(mounts, Path::new(path)).unwrap()), expected, "{path}");
        }
        assert_eq!(type_of(Path::new("/proc/self")).unwrap(), "proc");
    }
}
