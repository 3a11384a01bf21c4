//! `fxla doctor`: tries the compiler, each device and the cache, and says what is missing.

use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fxla_cli::install::fxla_flang;
use fxla_ir::Type;
use fxla_pjrt::{Cache, Choice, CompileOptions, Vendor};
use fxla_remote::Address;
use fxla_remote::wire::Counts;

/// The module that each device is tried with.
const DOUBLE: &str = "func.func @main(%x: tensor<f32>) -> tensor<f32> {
    %y = stablehlo.add %x, %x : tensor<f32>
    return %y : tensor<f32>
}";

pub fn examine() -> Result<()> {
    let mut problems = 0;
    // A part that fails is a problem if `needed`, and otherwise only a note.
    let mut report = |part: &str, needed: bool, finding: Result<String>| {
        problems += usize::from(needed && finding.is_err());
        match finding {
            Ok(detail) => println!("ok       {part:<8} {detail}"),
            Err(cause) => println!("{:<8} {part:<8} {cause:#}", if needed { "problem" } else { "note" }),
        }
    };
    report("compiler", true, first_line_of(Command::new(fxla_flang()?).arg("--version")));
    report("cpu", true, try_device(&Choice::Cpu));
    let choice = Choice::from_env();
    for vendor in Vendor::ALL {
        let chosen = choice.as_ref().is_ok_and(|choice| *choice == Choice::Gpu(vendor));
        // Missing libraries and tools are named before the GPU is tried, as XLA may abort without them.
        if let Ok(plugin) = vendor.plugin()
            && let missing @ [_, ..] = &vendor.missing_parts(&plugin)[..]
        {
            let name = vendor.name();
            let missing = missing.join(", ");
            report(name, false, Err(anyhow!("cannot find {missing}; `fxla setup {name}` fetches them")));
        }
        report(vendor.name(), chosen || vendor.has_driver() && matches!(choice, Ok(Choice::Auto)), try_gpu(vendor));
    }
    match choice {
        Ok(choice @ Choice::Plugin(_)) => report("device", true, try_device(&choice)),
        Ok(Choice::Remote(url)) => report("daemon", true, try_daemon(&url)),
        Ok(_) => {}
        Err(error) => report("device", true, Err(error.into())),
    }
    report("cache", false, try_cache());
    report("program", true, try_program());
    ensure!(problems == 0, "found {problems} problem{}", if problems == 1 { "" } else { "s" });
    Ok(())
}

fn try_device(choice: &Choice) -> Result<String> {
    let client = choice.open(1)?;
    let executable = client.compile(DOUBLE, &CompileOptions::default())?;
    let results = client.run(&executable, 0, &[client.upload(0, Type::F32, &[], &1.5_f32.to_ne_bytes())?])?;
    let mut answer = [0; 4];
    results[0].download(&mut answer)?;
    ensure!(f32::from_ne_bytes(answer) == 3.0, "a test program gave a wrong answer");
    let (major, minor) = client.plugin().api_version();
    Ok(format!("{}, PJRT {major}.{minor}, {}", client.device_kind(), client.plugin().path().display()))
}

fn try_daemon(url: &str) -> Result<String> {
    let Counts { device, clients, sessions, compiles, launches, bytes_in, bytes_out } =
        Address::from_env(url).status()?;
    Ok(format!(
        "{url}: {device}, {clients} clients; so far {sessions} sessions, {compiles} compiles, {launches} launches, \
         {bytes_in} bytes in, {bytes_out} bytes out"
    ))
}

fn try_gpu(vendor: Vendor) -> Result<String> {
    match (vendor.has_driver(), vendor.plugin()) {
        (true, Ok(plugin)) => try_device(&Choice::Gpu(vendor)).with_context(|| plugin.display().to_string()),
        (true, Err(missing)) => Err(missing.into()),
        (false, Ok(plugin)) => bail!("no driver on this machine; the plugin is {}", plugin.display()),
        (false, Err(_)) => bail!("no driver on this machine, and no plugin"),
    }
}

fn try_cache() -> Result<String> {
    let cache = Cache::from_env();
    let folder = cache.folder().unwrap_or("the cache".as_ref()).display();
    cache.check_writable().with_context(|| format!("every run will compile, as {folder} cannot be written"))?;
    Ok(format!("{folder}: {}", crate::cache::describe_usage(&cache)))
}

fn try_program() -> Result<String> {
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("doctor.f90");
    std::fs::write(&source, include_str!("doctor.f90"))?;
    first_line_of(&mut crate::run::compiler(&source, folder.path())?).context("a test program did not compile")?;
    let mut program = Command::new(folder.path().join("program"));
    program.env("OMP_TARGET_OFFLOAD", "mandatory").env("FXLA_CACHE_DIR", folder.path());
    first_line_of(&mut program).context("a test program failed")?;
    Ok("a test program compiled, ran on XLA and was right".into())
}

/// Runs a command, and gives the first line of its stdout. If the command fails, the error has that of its stderr.
fn first_line_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let first = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().lines().next().unwrap_or_default().to_owned();
    ensure!(output.status.success(), "{} ({})", first(&output.stderr), output.status);
    Ok(first(&output.stdout))
}
