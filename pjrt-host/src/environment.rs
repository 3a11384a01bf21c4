//! Settings that XLA takes only from environment variables.
//!
//! The process's environment is the program's, and any of its threads may be using it, so it is never written.
//! Instead a plugin's calls of `getenv` are bound to a function here, which answers from fxla's settings first.

mod imports;
mod starter;

use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};

use libloading::Library;
use parking_lot::{Mutex, ReentrantMutex};

use self::starter::Starter;

/// The names and values in force, the innermost last. A plugin may keep a value's address, so values are never freed.
static SETTINGS: Mutex<Vec<(&str, &CStr)>> = Mutex::new(Vec::new());
/// Held while a thread has settings in force, or is loading a plugin.
static TURN: ReentrantMutex<()> = ReentrantMutex::new(());

/// Runs `work`, during which plugins see a variable set to `value`, unless the user has set that variable.
pub(crate) fn with_variable<T>(name: &'static str, value: &str, work: impl FnOnce() -> T) -> T {
    if std::env::var_os(name).is_some() { work() } else { with_variable_replaced(name, value, work) }
}

/// Runs `work`, during which plugins see `value` in place of the user's.
pub(crate) fn with_variable_replaced<T>(name: &'static str, value: &str, work: impl FnOnce() -> T) -> T {
    let Ok(value) = CString::new(value) else { return work() };
    let _turn = TURN.lock();
    SETTINGS.lock().push((name, Box::leak(value.into_boxed_c_str())));
    let result = work();
    SETTINGS.lock().pop();
    result
}

/// Loads a library whose calls of `getenv` see fxla's settings, even the calls that its constructors make.
///
/// # Safety
/// The library's constructors are sound to run. `path` is absolute.
pub(crate) unsafe fn load(path: &Path) -> Result<Library, libloading::Error> {
    static LOADING: Mutex<PathBuf> = Mutex::new(PathBuf::new());
    extern "C" fn bind_getenv() {
        // SAFETY: the replacement has the type of `getenv`, and fxla's libraries are never unloaded.
        unsafe { imports::rebind(&LOADING.lock(), c"getenv", plugins_getenv as *const ()) }
    }
    let _turn = TURN.lock();
    *LOADING.lock() = path.to_owned();
    // SAFETY: the caller's promise.
    unsafe {
        // A failure to load shows again below. Where the system forbids a starter, only constructors miss the settings.
        let _starter = Starter::load(path, bind_getenv);
        Library::new(path).inspect(|_| bind_getenv())
    }
}

/// Binds a loaded plugin's uses of an imported function to another one.
///
/// # Safety
/// `replacement` can stand for the import wherever the plugin uses it, and lasts as long as the plugin.
pub(crate) unsafe fn rebind(plugin: &Path, name: &CStr, replacement: *const ()) {
    let _turn = TURN.lock();
    // SAFETY: the caller's promise, and the turn keeps other threads out.
    unsafe { imports::rebind(plugin, name, replacement) }
}

/// Makes a loaded plugin's constants that point to the text `old` point to `new`.
///
/// # Safety
/// `new` can stand for `old` wherever the plugin uses such a constant.
pub(crate) unsafe fn rename(plugin: &Path, old: &CStr, new: &'static CStr) {
    let _turn = TURN.lock();
    // SAFETY: the caller's promise, and the turn keeps other threads out.
    unsafe { imports::rename(plugin, old, new) }
}

/// # Safety
/// As for `getenv`.
unsafe extern "C" fn plugins_getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    let wanted = unsafe { CStr::from_ptr(name) }.to_bytes();
    let setting = SETTINGS.lock().iter().rfind(|(name, _)| name.as_bytes() == wanted).map(|(_, value)| value.as_ptr());
    // SAFETY: the caller's promise.
    setting.unwrap_or_else(|| unsafe { libc::getenv(name) })
}

#[cfg(test)]
mod tests {
    use std::env::var;
    use std::process::Command;

    use super::*;

    const SOURCE: &str = r#"#include <stdlib.h>
        static const char *at_start;
        __attribute__((constructor)) static void start(void) { at_start = getenv("FXLA_TEST_SETTING"); }
        const char *read_variable(const char *name) { return name ? getenv(name) : at_start; }"#;

    #[test]
    fn a_plugin_sees_settings_that_the_process_never_has() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("plugin.c");
        std::fs::write(&source, SOURCE).unwrap();
        // Imports are bound on first use, bound at once in pages that are then protected, or called without a stub.
        for (number, binding) in ["-Wl,-z,lazy", "-Wl,-z,relro,-z,now", "-fno-plt"].into_iter().enumerate() {
            let path = folder.path().join(format!("plugin{number}.so"));
            let built = Command::new("cc").args(["-shared", "-fPIC", binding, "-o"]).args([&path, &source]).status();
            assert!(built.unwrap().success());
            // SAFETY: the library is the one above.
            let plugin = with_variable("FXLA_TEST_SETTING", "early", || unsafe { load(&path) }).unwrap();
            // SAFETY: the function has this type, and takes and returns null or a C string.
            let read = |name: Option<&CStr>| unsafe {
                let read = plugin.get::<unsafe extern "C" fn(*const c_char) -> *const c_char>(b"read_variable");
                let value = read.unwrap()(name.map_or(std::ptr::null(), CStr::as_ptr));
                (!value.is_null()).then(|| CStr::from_ptr(value).to_str().unwrap().to_owned())
            };
            assert_eq!(read(None).as_deref(), Some("early"), "{binding}");
            assert_eq!(read(Some(c"FXLA_TEST_SETTING")), None);

            let users = var("PATH").ok();
            assert_eq!(with_variable("PATH", "/nowhere", || read(Some(c"PATH"))), users);
            with_variable_replaced("PATH", "/nowhere", || {
                assert_eq!(read(Some(c"PATH")).as_deref(), Some("/nowhere"));
                assert_eq!(var("PATH").ok(), users);
            });
            assert_eq!(read(Some(c"PATH")), users);
        }
    }
}
