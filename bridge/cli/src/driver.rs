//! The flang command that `fxla-flang` runs: the user's arguments, with the plugin and the runtime added.

use std::ffi::OsString;
use std::process::Command;

use crate::arguments::{AUTO_FLAG, AUTO_VARIABLE, Request, expand_response_files};
use crate::install::{FLANG, Install};
use crate::link::{self, MODULE_LIBRARY, RUNTIME_LIBRARY};

/// Meson adds these flags of clang's to its checks of the compiler, and flang refuses them.
const ONLY_FOR_CLANG: &[&str] = &[
    "-Werror=implicit-function-declaration",
    "-Werror=unknown-warning-option",
    "-Werror=unused-command-line-argument",
    "-Werror=ignored-optimization-argument",
];

/// What `fxla-flang ARGUMENTS` runs.
pub fn command(install: &Install, arguments: &[OsString]) -> Command {
    let mut arguments = arguments.to_vec();
    arguments.retain(|argument| !ONLY_FOR_CLANG.iter().any(|flag| argument == flag));
    let expanded = expand_response_files(&arguments);
    let Request { has_input, links_dynamically, has_openmp } = Request::read(&expanded);
    let mut command = Command::new(FLANG);
    let has_auto_flag = expanded.iter().any(|argument| argument == AUTO_FLAG);
    if has_auto_flag {
        // The flag may be inside a response file, so flang gets the expanded words.
        arguments = expanded.into_iter().filter(|argument| argument != AUTO_FLAG).collect();
        command.env(AUTO_VARIABLE, "1");
    }
    let is_automatic = has_auto_flag || std::env::var_os(AUTO_VARIABLE).is_some_and(|value| value == "1");
    // `-fc1` calls the front end directly, with an action of the caller's that the plugin's must not replace.
    if !has_input || arguments[0] == "-fc1" {
        command.args(arguments);
        return command;
    }
    for flag in install.plugin_flags("fxla") {
        command.arg("-Xflang").arg(flag);
    }
    if !links_dynamically {
        command.args(arguments);
        return command;
    }

    // CMake learns from a verbose link which libraries to give a C linker, and drops the run path.
    // `fxla_by_path` stands for the runtime, and needs no run path.
    let is_verbose = arguments.iter().any(|argument| argument == "-v");
    let runtime = link::runtime_flags(install, has_openmp, is_automatic)
        .into_iter()
        .map(|flag| if is_verbose && flag == RUNTIME_LIBRARY { "-lfxla_by_path".into() } else { flag })
        .flat_map(|flag| ["-Xlinker".into(), flag]);
    let module = ["-Xlinker", MODULE_LIBRARY];
    // The runtime must come before libomp, even a libomp that the arguments name.
    match has_openmp {
        true => command.args(runtime).args(&arguments).args(module),
        false => command.args(&arguments).args(module).args(runtime),
    };
    command
}
