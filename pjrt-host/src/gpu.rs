//! Finding and starting the CUDA and ROCm plugins that JAX's wheels hold.

use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::host::with_variable_replaced;
use crate::locate::{entries, path_variable, setup_folder, site_packages};
use crate::{Client, ClientOption, CompileOptions, Error, Plugin, Result};

/// Set by Open MPI, MVAPICH, MPICH and Intel MPI, Cray's PALS, Flux and Slurm. Slurm is last, as it may have started
/// one of the others.
const LOCAL_RANK: [&str; 6] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
];

/// The libraries that the CUDA plugin asks the loader for by name, each after those that it needs, with the folder
/// under `nvidia/` that has it. CUDA 13's wheels share the folder `cu13` for most.
const CUDA_LIBRARIES: [(&str, &str); 12] = [
    ("cuda_runtime", "cudart"),
    ("nvjitlink", "nvJitLink"),
    ("cuda_nvrtc", "nvrtc"),
    ("cublas", "cublasLt"),
    ("cublas", "cublas"),
    ("nccl", "nccl"),
    ("cuda_cupti", "cupti"),
    ("cusparse", "cusparse"),
    ("cusolver", "cusolver"),
    ("cufft", "cufft"),
    ("nvshmem", "nvshmem_host"),
    ("cudnn", "cudnn"),
];

/// The share of a card that arrays may grow to. XLA would stop at 75%; cuBLAS and the driver need a little.
const MEMORY_LIMIT: f32 = 0.95;

/// Correctly rounded division and square roots in single precision. XLA reads this flag only from `XLA_FLAGS`, once.
const CUDA_ROUNDING: &str = "--xla_backend_extra_options=-nvptx-prec-divf32=2,-nvvm-reflect-add=__CUDA_PREC_SQRT=1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Cuda,
    Rocm,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Rocm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
        }
    }

    /// Whether the kernel driver is there. This loads nothing.
    pub fn has_driver(self) -> bool {
        let nodes: &[_] = match self {
            Self::Cuda => &["/dev/nvidiactl", "/dev/dxg"],
            Self::Rocm => &["/dev/kfd"],
        };
        nodes.iter().any(|node| Path::new(node).exists())
    }

    /// The sets of wheels that this machine's driver can run, best first.
    pub fn wheel_sets(self) -> &'static [&'static str] {
        match self {
            Self::Cuda if nvidia_driver_version().is_some_and(|version| version < 580) => &["cuda12"],
            Self::Cuda => &["cuda13", "cuda12"],
            Self::Rocm => &["rocm7"],
        }
    }

    /// The plugin that `fxla setup` fetched, else one that pip installed.
    pub fn plugin(self) -> Result<PathBuf> {
        let sets = self.wheel_sets();
        let folders = sets.iter().filter_map(|set| setup_folder(set)).chain(site_packages());
        let in_folder = |folder: PathBuf| {
            sets.iter().map(move |set| folder.join(format!("jax_plugins/xla_{set}/xla_{}_plugin.so", self.name())))
        };
        folders.flat_map(in_folder).find(|path| path.is_file()).ok_or(Error::NoPlugin(self.name()))
    }

    /// What a plugin needs that is neither in the wheels beside it nor in the system's usual places.
    pub fn missing_parts(self, plugin: &Path) -> Vec<String> {
        NvidiaWheels::beside(plugin).filter(|_| self == Self::Cuda).map_or(Vec::new(), |wheels| wheels.missing())
    }

    /// Loads a plugin of this vendor's, after the libraries from the wheels beside it.
    fn load(self, path: &Path) -> Result<Plugin> {
        if let (Self::Cuda, Some(wheels)) = (self, NvidiaWheels::beside(path)) {
            wheels.preload();
        }
        Plugin::load(path)
    }

    /// Starts a client on one card, chosen by the MPI launcher's local rank. It takes memory only as it needs it.
    pub(crate) fn open(self, path: &Path, wanted: usize) -> Result<Client> {
        let rank = LOCAL_RANK.iter().find_map(|name| std::env::var(name).ok()?.parse::<usize>().ok()).unwrap_or(0);
        let cards = self.cards()?;
        if wanted > cards {
            return Err(Error::Other(format!("FXLA_SHARDS is {wanted}, and this process sees {cards} cards")));
        }
        let first = rank % (cards / wanted) * wanted;
        let options = [
            ("preallocate", ClientOption::Bool(false)),
            ("memory_fraction", ClientOption::Float(MEMORY_LIMIT)),
            ("visible_devices", ClientOption::Ints((first as i64..).take(wanted).collect())),
        ];
        let start = || Client::new(&self.load(path)?, &options);
        if self == Self::Rocm {
            return start();
        }
        let users_flags = users_flags();
        let client = with_variable_replaced("XLA_FLAGS", &format!("{CUDA_ROUNDING} {users_flags}"), start)?;
        // The user's own choice in XLA_FLAGS stands.
        let chosen = users_flags.contains("xla_gpu_cuda_data_dir");
        Ok(match NvidiaWheels::beside(path).and_then(|wheels| wheels.toolkit()) {
            Some(toolkit) if !chosen => {
                client.always_with(CompileOptions::default().with("xla_gpu_cuda_data_dir", &*toolkit.to_string_lossy()))
            }
            _ => client,
        })
    }

    /// How many cards the driver shows this process: at least one.
    fn cards(self) -> Result<usize> {
        let (library, initialise, count) = match self {
            Self::Cuda => ("libcuda.so.1", "cuInit", "cuDeviceGetCount"),
            Self::Rocm => ("libamdhip64.so.7", "hipInit", "hipGetDeviceCount"),
        };
        let unusable = |error: libloading::Error| Error::NoGpu(format!("no {} driver: {error}", self.name()));
        let mut cards: c_int = 0;
        // SAFETY: these are the functions' documented types, and the driver is never unloaded.
        let status = unsafe {
            let driver = Library::new(library).or_else(|error| match self {
                Self::Cuda => Err(error),
                Self::Rocm => Library::new(Path::new("/opt/rocm/lib").join(library)),
            });
            let driver = ManuallyDrop::new(driver.map_err(unusable)?);
            match driver.get::<unsafe extern "C" fn(c_uint) -> c_int>(initialise.as_bytes()).map_err(unusable)?(0) {
                0 => driver.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(count.as_bytes()).map_err(unusable)?(
                    &mut cards,
                ),
                failure => failure,
            }
        };
        if status != 0 || cards < 1 {
            return Err(Error::NoGpu(format!("the {} driver shows no card (status {status})", self.name())));
        }
        Ok(cards as usize)
    }
}

/// `XLA_FLAGS` holds flags, or names a file of them.
fn users_flags() -> String {
    let setting = std::env::var("XLA_FLAGS").unwrap_or_default();
    std::fs::read_to_string(&setting).unwrap_or(setting)
}

fn nvidia_driver_version() -> Option<u32> {
    let text = std::fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    text.split_whitespace().find_map(|word| word.split_once('.')?.0.parse().ok())
}

/// The `nvidia/` folder that pip fills beside `jax_plugins/`.
struct NvidiaWheels {
    root: PathBuf,
    /// CUDA's major version.
    version: String,
    /// `cu13`, for a plugin whose wheels have that folder.
    shared: Option<PathBuf>,
}

impl NvidiaWheels {
    fn beside(plugin: &Path) -> Option<Self> {
        let plugin = std::path::absolute(plugin).ok()?;
        let root = plugin.ancestors().nth(3)?.join("nvidia");
        let version = plugin.parent()?.file_name()?.to_str()?.strip_prefix("xla_cuda")?;
        let shared = Some(root.join(format!("cu{version}"))).filter(|folder| folder.is_dir());
        Some(Self { root, version: version.into(), shared })
    }

    fn folders(&self, own: &str) -> impl Iterator<Item = PathBuf> {
        self.shared.clone().into_iter().chain([self.root.join(own)])
    }

    /// Whatever the wheels lack is left to the loader's path, where a system's CUDA may have it.
    fn preload(&self) {
        for (folder, name) in CUDA_LIBRARIES {
            let prefix = format!("lib{name}.so.");
            let mut files = self.folders(folder).flat_map(|folder| entries(&folder.join("lib")));
            if let Some(file) =
                files.find(|file| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix)))
            {
                // SAFETY: the plugin would load this library itself, and it is never unloaded.
                std::mem::forget(unsafe { Library::new(file) });
            }
        }
    }

    fn missing(&self) -> Vec<String> {
        self.preload();
        let libraries =
            [("cudart", &*self.version), ("cublas", &self.version), ("cublasLt", &self.version), ("cudnn", "9")];
        let mut missing = libraries.map(|(name, version)| format!("lib{name}.so.{version}")).to_vec();
        // SAFETY: the plugin would load these libraries itself, and they are never unloaded.
        missing.retain(|name| unsafe { Library::new(name) }.map(std::mem::forget).is_err());
        let system =
            ["CUDA_HOME", "CONDA_PREFIX"].into_iter().filter_map(path_variable).chain(["/usr/local/cuda".into()]);
        let toolkits: Vec<_> = self.folders("cuda_nvcc").chain(system).collect();
        let files = ["bin/ptxas", "nvvm/libdevice/libdevice.10.bc"].into_iter();
        missing
            .extend(files.filter(|file| !toolkits.iter().any(|folder| folder.join(file).is_file())).map(String::from));
        missing
    }

    /// The folder with ptxas and libdevice.
    fn toolkit(&self) -> Option<PathBuf> {
        self.folders("cuda_nvcc").find(|folder| folder.join("bin/ptxas").is_file())
    }
}
