use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fxla_ir::Type;
use fxla_pjrt::{Cache, Choice, CompileOptions, Origin, Usage};
use tempfile::TempDir;

use crate::{CLIENT, DOUBLE, PLUGIN, bytes_of};

fn new_cache() -> (TempDir, Cache) {
    let folder = TempDir::new().unwrap();
    let cache = Cache::new(folder.path(), 1 << 30);
    (folder, cache)
}

/// Gets `text`, a spelling of `DOUBLE`, and checks that it doubles.
fn fetch(cache: &Cache, text: &str) -> Origin {
    let (executable, origin) = cache.compile_cached(&CLIENT, text, &CompileOptions::default()).unwrap();
    let x = CLIENT.upload(0, Type::F64, &[8], &bytes_of(&[1.5; 8])).unwrap();
    let mut result = [0; 64];
    CLIENT.run(&executable, 0, &[x]).unwrap()[0].download(&mut result).unwrap();
    assert_eq!(result[..], bytes_of(&[3.0; 8]));
    origin
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn a_second_compile_comes_from_a_private_file() {
    let (folder, cache) = new_cache();
    assert_eq!([fetch(&cache, DOUBLE), fetch(&cache, DOUBLE)], [Origin::Compiled, Origin::Disk]);
    let [entry] = &files(folder.path())[..] else { panic!("expected one file") };
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(entry), mode(entry.parent().unwrap())), (0o600, 0o700));
}

#[test]
fn flags_and_the_number_of_devices_are_part_of_the_key() {
    let (_folder, cache) = new_cache();
    fetch(&cache, DOUBLE);
    let flagged = CompileOptions::default().with("xla_cpu_enable_fast_math", true);
    assert_eq!(cache.compile_cached(&CLIENT, DOUBLE, &flagged).unwrap().1, Origin::Compiled);
    let origin = |threads| {
        let client = Choice::Plugin(PLUGIN.into()).open(threads).unwrap();
        cache.compile_cached(&client, DOUBLE, &flagged).unwrap().1
    };
    assert_eq!([origin(2), origin(3)], [Origin::Disk, Origin::Compiled]);
}

#[test]
fn a_damaged_misplaced_or_exposed_entry_is_replaced() {
    let (other_folder, other_cache) = new_cache();
    other_cache.compile_cached(&CLIENT, &DOUBLE.replace("add", "multiply"), &CompileOptions::default()).unwrap();
    let another_program = fs::read(&files(other_folder.path())[0]).unwrap();

    let (folder, cache) = new_cache();
    fetch(&cache, DOUBLE);
    let entry = &files(folder.path())[0];
    let good = fs::read(entry).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for bad in [&[][..], &good[..good.len() - 1], &flipped, &another_program] {
        fs::write(entry, bad).unwrap();
        assert_eq!([fetch(&cache, DOUBLE), fetch(&cache, DOUBLE)], [Origin::Compiled, Origin::Disk]);
    }
    for mode in [0o620, 0o602] {
        fs::set_permissions(entry, Permissions::from_mode(mode)).unwrap();
        assert_eq!([fetch(&cache, DOUBLE), fetch(&cache, DOUBLE)], [Origin::Compiled, Origin::Disk]);
    }
}

#[test]
fn nothing_is_loaded_or_removed_through_a_link() {
    let (folder, cache) = new_cache();
    fetch(&cache, DOUBLE);
    let shard = files(folder.path())[0].parent().unwrap().to_owned();
    let elsewhere = folder.path().join("elsewhere");
    fs::rename(&shard, &elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, shard).unwrap();
    assert_eq!(fetch(&cache, DOUBLE), Origin::Compiled);
    cache.clear().unwrap();
    assert_eq!(files(&elsewhere).len(), 1);
}

#[test]
fn a_folder_that_cannot_be_written_costs_only_a_compile() {
    // Root ignores permissions, but nobody can write below a file.
    let file = tempfile::NamedTempFile::new().unwrap();
    let cache = Cache::new(&file.path().join("cache"), 1 << 30);
    assert!(cache.check_writable().is_err());
    assert_eq!([fetch(&cache, DOUBLE), fetch(&cache, DOUBLE)], [Origin::Compiled; 2]);
}

#[test]
fn the_limit_holds_and_an_entry_in_use_outlives_the_others() {
    let (folder, roomy) = new_cache();
    fetch(&roomy, DOUBLE);
    let cache = Cache::new(folder.path(), roomy.usage().bytes * 40);
    for number in 0..60 {
        // File times are coarse, so age the entries by hand.
        for path in files(folder.path()) {
            File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        }
        assert_eq!(fetch(&cache, DOUBLE), Origin::Disk);
        fetch(&cache, &format!("{DOUBLE} // {number}"));
    }
    let usage = cache.usage();
    assert!(usage.bytes <= cache.limit() && usage.entries > 16, "{usage:?}");
}

#[test]
fn only_abandoned_unfinished_files_are_swept() {
    let (folder, cache) = new_cache();
    fetch(&cache, DOUBLE);
    let entry = &files(folder.path())[0];
    let [live, abandoned] = ["live", "abandoned"].map(|name| entry.with_file_name(format!("{name}.fxla-part")));
    File::create(&live).unwrap();
    File::create(abandoned).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::remove_file(entry).unwrap();
    fetch(&cache, DOUBLE);
    cache.clear().unwrap();
    assert_eq!((files(folder.path()), cache.usage()), (vec![live], Usage::default()));
}

#[test]
fn writers_readers_and_a_cleaner_can_share_a_folder() {
    let (folder, cache) = new_cache();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..3 {
                    cache.clear().unwrap();
                    fetch(&cache, DOUBLE);
                }
            });
        }
    });
    assert_eq!((fetch(&cache, DOUBLE), files(folder.path()).len()), (Origin::Disk, 1));
}
