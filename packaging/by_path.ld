/* A linker script. The runtime has no soname, so a program that is linked through this records its whole path. */
INPUT(libfxla_runtime.so)
